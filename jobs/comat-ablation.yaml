# Every subset of CoMAT's four steps. The results add each step's Shapley value.
name: comat-ablation
models:
  - {name: qwen2-7b, model: Qwen/Qwen2-7B-Instruct, engine_args: {max_model_len: 8192}}
tasks:
  - benchmarks: [aqua, gaokao]
    methods:
      - {name: comat, steps: []}
      - {name: comat, steps: [1]}
      - {name: comat, steps: [2]}
      - {name: comat, steps: [3]}
      - {name: comat, steps: [4]}
      - {name: comat, steps: [1, 2]}
      - {name: comat, steps: [1, 3]}
      - {name: comat, steps: [1, 4]}
      - {name: comat, steps: [2, 3]}
      - {name: comat, steps: [2, 4]}
      - {name: comat, steps: [3, 4]}
      - {name: comat, steps: [1, 2, 3]}
      - {name: comat, steps: [1, 2, 4]}
      - {name: comat, steps: [1, 3, 4]}
      - {name: comat, steps: [2, 3, 4]}
      - {name: comat, steps: [1, 2, 3, 4]}
