"""The back ends of the online benchmarks."""
