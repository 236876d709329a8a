# The VLUE table and its mean score. Four of the five data sets come under their authors'
# agreements: docs/vlue.md says how to get them. Put your own models here.
name: vlue
models:
  - {name: qwen2.5-7b, model: Qwen/Qwen2.5-7B-Instruct, engine_args: {max_model_len: 8192}}
tasks:
  - benchmarks: [vlue]
    # For base models: shots: {count: 5, format: plain}
