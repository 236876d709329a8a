# Each multiple-choice benchmark as it is, and with an irrelevant option added and all shuffled.
name: comat-swap
models:
  - {name: qwen2-7b, model: Qwen/Qwen2-7B-Instruct, engine_args: {max_model_len: 8192}}
tasks:
  - benchmarks:
      - aqua
      - {name: aqua, swap_seed: 0}
      - mmlu_redux
      - {name: mmlu_redux, swap_seed: 0}
      - gaokao
      - {name: gaokao, swap_seed: 0}
    methods: [direct, cot, comat]
