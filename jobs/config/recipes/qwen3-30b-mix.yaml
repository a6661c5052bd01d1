# ClawGym II's GRPO through OpenClaw and Claude Code, on 24 GPUs of 80 GB. Add tasks=DIR.
extends: qwen3-30b-claude-code
harness: [openclaw, claude-code]
