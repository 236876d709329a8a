models:
  - {model: sim, engine: simulated, engine_args: {reply: "Final Answer: glad"}}
tasks:
  - benchmarks:
      - {name: moods, path: moods.csv, prompt: "{{ text }}", gold: mood, subset: source, scorer: labels}
    methods: [{name: self_consistency, samples: 2, pass_at: [2]}]
