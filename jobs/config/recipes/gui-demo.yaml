# SmolVLM-256M learns to open the app that a goal names, in a real browser on two CPU cores.
# `make gui-demo` first fine-tunes it on a few reference solutions, which teach it the syntax of a click.
model: HuggingFaceTB/SmolVLM-256M-Instruct
steps: 32
tasks:
  source: apps:tiles:train
  heldout: apps:tiles:heldout
gui:
  profile: compact
devices:
  count: 8
sampling:
  max_tokens: 8
algorithm:
  group_size: 8
  groups_per_step: 8
learner:
  lr: 1.5e-5
  recompute: false
sft:
  epochs: 1
  batch_size: 4
  lr: 5.0e-5
engine:
  cache_gb: 1
rollouts:
  concurrency: 8
