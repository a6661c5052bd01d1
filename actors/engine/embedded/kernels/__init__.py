"""The embedded engine's attention and matrix products."""
