# ClawGym II's GRPO through OpenClaw, on 24 GPUs of 80 GB. Add tasks=DIR.
extends: qwen3-30b-claude-code
harness: openclaw
