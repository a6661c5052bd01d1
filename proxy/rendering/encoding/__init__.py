"""Text to tokens and back, faster than by the tokenizer alone, and always with its result."""
