"""Having a model write tasks. Internal."""
