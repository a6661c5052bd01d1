# ClawGym II's GRPO through Claude Code, on 24 GPUs of 80 GB. Add tasks=DIR.
extends: qwen3-8b-claude-code
model: Qwen/Qwen3-30B-A3B
learner:
  workers: 16
engine:
  count: 4
  tensor_parallel: 2
