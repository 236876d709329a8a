# The five languages of CoMAT's paper, each and pooled. Without `subsets`, MGSM has eleven.
name: comat-multilingual
models:
  - {name: qwen2-7b, model: Qwen/Qwen2-7B-Instruct, engine_args: {max_model_len: 8192}}
tasks:
  - benchmarks: [{name: mgsm, subsets: [bn, sw, te, th, zh]}]
    methods: [direct, cot, comat]
