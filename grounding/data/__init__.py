"""The grounding benchmarks' items, read from their published files."""
