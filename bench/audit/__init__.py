"""Finding tasks whose rewards cannot be trusted."""
