# GRPO through Claude Code, on 8 GPUs of 80 GB in one node, where engines and learner take turns. Add tasks=DIR.
extends: qwen3-8b-claude-code
engine:
  colocate: true
