"""A model's files: finding them, and bringing them to the nodes that compute."""
