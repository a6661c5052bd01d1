"""Tables as tasks: reading their rows, and turning each row into a task."""
