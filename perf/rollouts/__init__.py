"""Thousands of rollouts at once, through the whole rollout path."""
