# One job with a model across four GPUs, two that share one, and an API.
name: mixed
store: s3://${EVAL_BUCKET}/ray-eval
models:
  - name: large
    model: Qwen/Qwen2.5-72B-Instruct
    engine: vllm
    engine_args: {tensor_parallel_size: 4, max_model_len: 4096}
  - {name: small, model: Qwen/Qwen2.5-1.5B-Instruct, engine: vllm, gpus: 0.5}
  - {name: tiny, model: Qwen/Qwen2.5-0.5B-Instruct, engine: vllm, gpus: 0.5}
  - {name: api, model: gpt-4o-mini, engine: openai, concurrency: 32}
sampling: {max_tokens: 1024}
tasks:
  - benchmarks: [gsm8k]
    methods: [cot]
