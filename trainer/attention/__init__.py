"""Attention over a prefix forest: its tiles, and the kernels that compute them."""
