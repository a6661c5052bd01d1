# ClawGUI's GiGPO with step rewards, on 8 GPUs of 80 GB.
# Add devices.addresses=[URL,...] of MobileWorld servers, and judge=URL of a vision model.
# The batch size and steps are ours. It evaluates at its training temperature of 0.7, where ClawGUI uses 0.4.
model: Tongyi-MAI/MAI-UI-2B
context: 17512
steps: 72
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
  history: 3
  step_rewards: true
sampling:
  temperature: 0.7
  max_tokens: 512
algorithm:
  name: gigpo
  groups_per_step: 4
  group_size: 8
  discount: 0.95
  turn_weight: 1.0
  invalid_penalty: 0.1
  standardise: false
  baseline: turns
  average: token
learner:
  workers: 4
  lr: 1.0e-6
engine:
  name: vllm
  python: ~/vllm/bin/python
  count: 4
rollouts:
  concurrency: 64
