"""The `train` and `export` jobs."""
