"""Isolation for agents and checkers. Internal."""
