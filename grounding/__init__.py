"""Grounding benchmarks: where on a screenshot an instruction points."""
