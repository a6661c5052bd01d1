"""Scripts that run in a benchmark's own interpreter, which has Python 3.10 or later and no Clawtree."""
