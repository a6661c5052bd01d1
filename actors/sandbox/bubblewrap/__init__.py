"""Sandboxes on bubblewrap, which need no daemon."""
