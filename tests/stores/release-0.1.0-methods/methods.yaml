models: [{model: sim, engine: simulated, engine_args: {reply: "Final Answer: (A)"}}]
judge: {model: umpire, engine: simulated, engine_args: {reply: "1"}}
tasks:
  - benchmarks:
      - {name: quiz, path: quiz.jsonl, prompt: "{{ question }}", gold: answer, documents: text, scorer: choice}
    methods: [direct, cot, comat, faithful_cot, ralm, cove, chain_of_note, self_consistency, loglikelihood, verbatim]
  - benchmarks:
      - {name: essay, path: quiz.jsonl, prompt: "{{ question }}", scorer: {name: judge, rubric: It is true.}}
