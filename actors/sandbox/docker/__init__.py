"""Sandboxes on a Docker engine of the same node: one container for each command."""
