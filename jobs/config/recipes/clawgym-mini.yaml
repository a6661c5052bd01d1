# ClawGym II in miniature, on two CPU cores: one recipe for `collect`, `sft`, `train` and `eval`. See docs/tutorial.md.
model: HuggingFaceTB/SmolLM2-135M-Instruct
steps: 48
tasks:
  source: chores:train
  heldout: chores:heldout
harness:
  name: [claude-code, codex]
  profile: small
  max_turns: 3
  timeout_s: 120
sampling:
  max_tokens: 48
sft:
  epochs: 1
  batch_size: 10
  lr: 5.0e-5
algorithm:
  group_size: 6
  groups_per_step: 10
learner:
  lr: 1.0e-5
  recompute: false
engine:
  cache_gb: 2
rollouts:
  concurrency: 40
