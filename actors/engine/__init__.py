"""The sampling engines. Internal."""
