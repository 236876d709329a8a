# Every night: a training run's newest checkpoints against a fixed baseline. Only a new checkpoint
# is generated, and one that is significantly worse ends the job with exit code 1.
# docs/scheduling.md has the cron line, and kuberay/nightly.yaml runs it on Kubernetes.
name: nightly
store: s3://${EVAL_BUCKET}/nightly
models:
  - name: base
    model: Qwen/Qwen2.5-7B-Instruct
    engine: vllm
    engine_args: {max_model_len: 8192}
  - model: s3://${EVAL_BUCKET}/checkpoints/step-*
    newest: 3
    engine: vllm
    engine_args: {max_model_len: 8192}
tasks:
  - benchmarks: [gsm8k, aqua, mmlu_redux]
    methods: [cot]
  - benchmarks: [race_high, nq, xquad_vi]
gate:
  baseline: base
  tolerance: {default: 1, overall: 0.5}
  missing_rows: 2
