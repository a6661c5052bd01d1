"""One file per algorithm. Internal."""
