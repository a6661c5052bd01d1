"""Grammars for constrained decoding, from a request's tool choice or JSON schema."""
