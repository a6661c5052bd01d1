"""Hints: training groups that start part-way through a known success."""
