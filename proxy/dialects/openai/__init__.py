"""OpenAI's two dialects: Chat Completions and Responses."""
