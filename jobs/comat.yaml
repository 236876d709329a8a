# CoMAT's table: seven benchmarks, the method and its two baselines. Put your own models here.
name: comat
models:
  # The window holds the longest prompt and the protocol's 3,500 new tokens.
  - {name: qwen2-7b, model: Qwen/Qwen2-7B-Instruct, engine_args: {max_model_len: 8192}}
# OlympiadBench is judged by gpt-4o-mini, which needs OPENAI_API_KEY. For a local judge:
# judge: {model: Qwen/Qwen2.5-32B-Instruct, engine_args: {max_model_len: 8192}}
# For symbolic_accuracy alone:
# judge: none
tasks:
  - benchmarks: [comat]
    methods: [direct, cot, comat]
