"""Filtered networks for sandboxes and builds of every kind. gateway.py is the way in."""
