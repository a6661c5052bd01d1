"""Agent harnesses: how each is installed and started. Internal."""
