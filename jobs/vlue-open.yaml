# Vietnamese tasks that need no agreement. ViHOS is VLUE's; the other two are stand-ins.
name: vlue-open
models:
  - {name: qwen2.5-7b, model: Qwen/Qwen2.5-7B-Instruct, engine_args: {max_model_len: 8192}}
tasks:
  - benchmarks: [xquad_vi]
  - benchmarks: [vihos, ud_vtb_pos]
    shots: [0, 5]
