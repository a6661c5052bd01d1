"""What a run reports: metrics, warnings and progress."""
