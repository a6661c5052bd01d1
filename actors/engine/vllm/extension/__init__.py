"""The folder that is put on the path of vLLM's own Python. Internal."""
