"""The ways in which models write a call."""
