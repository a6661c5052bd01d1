"""The forest against merged chains and one sequence per call: `python -m perf.tree`."""
