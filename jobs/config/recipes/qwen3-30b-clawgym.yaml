# ClawGym II from its fine-tuned start, on 24 GPUs of 80 GB: one recipe for `collect`, `sft` and `train`. See docs/tutorial.md.
extends: qwen3-30b-openclaw
collect:
  min_score: 0.5
sft:
  epochs: 3
  batch_size: 128
  lr: 1.0e-5
