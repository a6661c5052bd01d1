"""Productivity & Collaboration."""
