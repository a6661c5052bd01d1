"""The `eval` and `compare` jobs."""
