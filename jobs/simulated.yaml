# Tries a cluster and its store without loading a model. The scores are made up.
name: simulated
models:
  - {model: first, engine: simulated}
  - {model: second, engine: simulated}
tasks:
  - benchmarks: [demo]
    methods: [direct, cot]
