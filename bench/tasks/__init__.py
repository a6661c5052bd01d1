"""A task and a task set, whatever format they came from."""
