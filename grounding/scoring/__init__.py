"""From a model's replies to verdicts, metrics and pictures of the misses."""
