plugins: [mine.py]
models:
  - {model: m, engine: echo, revision: "1"}
tasks:
  - benchmarks: [{name: doubles, count: 6}]
    methods: [again]
