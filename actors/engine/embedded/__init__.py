"""The embedded engine: continuous batching with a prefix cache, in plain PyTorch."""
