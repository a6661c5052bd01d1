"""vLLM servers as engines. Internal."""
