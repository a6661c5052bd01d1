"""What a rollout leaves behind: messages, tokens, calls and its outcome."""
