# MAI-Gym's GRPO, on 24 GPUs of 80 GB. Add devices.addresses=[URL,...] of MobileWorld servers.
# Unlike MAI-Gym's 9B preset, it has 16 groups a step (not 100), scales screenshots to a million pixels, slides its
# window of 10 screenshots, mixes in no OSWorld, and gives every task the same number of attempts.
model: Qwen/Qwen3.5-9B
context: 65536
steps: 2000
device: cuda
tasks:
  source: mobileworld:train
  heldout: mobileworld:heldout
harness:
  name: gui
  max_turns: 50
  timeout_s: 1800
gui:
  profile: mai-ui
  history: 10
sampling:
  temperature: 1.0
  max_tokens: 6144
  max_image_pixels: 1000000
algorithm:
  name: grpo
  groups_per_step: 16
  group_size: 8
  average: token
learner:
  workers: 16
  lr: 3.0e-6
  offload_optimizer: true
engine:
  name: vllm
  python: ~/vllm/bin/python
  count: 8
proxy:
  max_body_mb: 128 # Ten screenshots with photographs can pass the default.
rollouts:
  concurrency: 128
run:
  checkpoint_every: 1
  eval_every: 10
