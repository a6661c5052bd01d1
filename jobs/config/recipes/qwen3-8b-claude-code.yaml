# ClawGym II's GRPO through Claude Code, on 16 GPUs of 80 GB. Add tasks=DIR.
model: Qwen/Qwen3-8B
context: 65536
steps: 300
device: cuda
harness:
  name: claude-code
  max_turns: 200
sampling:
  max_tokens: 8192
algorithm:
  groups_per_step: 32
  group_size: 8
  clip_low: 0.2
  clip_high: 0.28
learner:
  workers: 8
  lr: 1.0e-6
  weight_decay: 0.1
  offload_optimizer: true
engine:
  name: vllm
  python: ~/vllm/bin/python
  count: 8
  tensor_parallel: 1
rollouts:
  concurrency: 256
