# GiGPO on the mock address book, on 2 GPUs of 80 GB, scored on a real Android phone before and after.
# Attach the phone by adb. For other tasks on it, give tasks.heldout=FILE.
model: Tongyi-MAI/MAI-UI-2B
context: 16384
steps: 100
device: cuda
tasks:
  source: apps:contacts:train
  heldout: phone:contacts
  attempts: 4
harness: gui
gui:
  profile: mai-ui
sampling:
  temperature: 0.7
algorithm:
  name: gigpo
  groups_per_step: 8
  group_size: 8
engine:
  name: vllm
  python: ~/vllm/bin/python
devices:
  count: 32
rollouts:
  concurrency: 64
