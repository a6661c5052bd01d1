# SmolLM2-135M learns five families of shell tasks on two CPU cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
steps: 14
tasks:
  source: shell:train
  heldout: shell:heldout
harness:
  name: shell
  profile: brief
  max_turns: 2
  timeout_s: 120
sampling:
  max_tokens: 32
algorithm:
  group_size: 8
  groups_per_step: 5
  value_warmup: 1
learner:
  lr: 2.0e-5
  critic_lr: 1.0e-4
  recompute: false
  pass_tokens: 320
engine:
  cache_gb: 0.375
rollouts:
  concurrency: 64
