"""The plan: all that is checked and resolved before Ray starts."""
