"""Asking a model a grounding benchmark's questions."""
