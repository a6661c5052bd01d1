"""What the back ends of the online benchmarks share."""
