# GRPO through Claude Code, on one node of 8 GPUs of 80 GB, on which engines and learner take turns. Add tasks=DIR.
extends: qwen3-8b-claude-code
engine:
  colocate: true
