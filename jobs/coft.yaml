# Does COFT's highlighting help, at which granularity, and at which noise ratio?
# Needs the `coft` extra and `python -m spacy download en_core_web_sm`. Put your own models here.
name: coft
models:
  - {name: qwen2.5-7b, model: Qwen/Qwen2.5-7B-Instruct, engine_args: {max_model_len: 8192}}
tasks:
  # The baselines. Of these, only ralm and chain_of_note show FELM's evidence.
  - benchmarks: [felm]
    methods: [direct, cot, ralm, cove, chain_of_note]
  - benchmarks: [race_high, race_middle]
    methods: [direct, cot, cove, chain_of_note]
  # COFT: the same prompt, with marks.
  - benchmarks: [felm]
    methods: [ralm]
    contexts: &granularities {highlight: [word, sentence, paragraph, joint]}
  - benchmarks: [race_high, race_middle]
    contexts: *granularities
  # Open-domain questions: the whole splits closed-book, then with passages under noise.
  - benchmarks: [nq, triviaqa, webq]
  # NQ has the paper's own source, DPR's results. That download has not been tried for real.
  # The other two's passages fill all five ratios for only 68 and 16 questions.
  - benchmarks: &open_book [{name: nq, split: dpr}, triviaqa, webq]
    contexts: {noise: &ratios [0, 0.2, 0.4, 0.6, 0.8], highlight: [none, word, sentence]}
  - benchmarks: *open_book
    methods: [cot, cove, chain_of_note]
    contexts: {noise: *ratios}
