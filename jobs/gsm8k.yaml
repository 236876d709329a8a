# Two models on all of GSM8K, with and without reasoning. It needs one GPU, and uses two if it can.
name: gsm8k
store: s3://${EVAL_BUCKET}/ray-eval
models:
  - name: qwen2.5-7b
    model: Qwen/Qwen2.5-7B-Instruct
    engine: vllm
    engine_args: {max_model_len: 4096}
  - name: qwen2-7b
    model: Qwen/Qwen2-7B-Instruct
    engine: vllm
    engine_args: {max_model_len: 4096}
tasks:
  - benchmarks: [gsm8k]
    methods: [direct, cot]
