# ClawGym II's GRPO through OpenClaw, on 16 GPUs of 80 GB. Add tasks=DIR.
extends: qwen3-8b-claude-code
harness: openclaw
