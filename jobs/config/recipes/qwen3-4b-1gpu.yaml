# GRPO with LoRA through Claude Code, on 1 GPU of 80 GB, where engine and learner take turns. Add tasks=DIR.
extends: qwen3-8b-8gpu
model: Qwen/Qwen3-4B
algorithm:
  groups_per_step: 8
learner:
  workers: 1
  lora_rank: 32
  lr: 1.0e-5
  offload_optimizer: false
engine:
  count: 1
rollouts:
  concurrency: 16 # The engine's KV cache holds about this many long rollouts.
