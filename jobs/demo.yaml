# Two small real models on a few bundled problems. It runs on a laptop, and measures nothing.
name: demo
models:
  - {name: smollm2-135m, model: HuggingFaceTB/SmolLM2-135M-Instruct, engine: transformers}
  - {name: smollm2-360m, model: HuggingFaceTB/SmolLM2-360M-Instruct, engine: transformers}
tasks:
  - benchmarks: [demo]
    methods: [direct, cot]
