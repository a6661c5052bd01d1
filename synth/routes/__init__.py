"""The ways in which a model is led to a new task."""
