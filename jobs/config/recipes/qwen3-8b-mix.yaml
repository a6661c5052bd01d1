# ClawGym II's GRPO through OpenClaw and Claude Code, on 16 GPUs of 80 GB. Add tasks=DIR.
extends: qwen3-8b-claude-code
harness: [openclaw, claude-code]
