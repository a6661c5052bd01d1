"""A run's settings, and the recipes and overrides that they are read from."""
