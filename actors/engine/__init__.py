"""The embedded sampling engine. Internal."""
