"""The generators, each of which leads the model to new tasks from its own kind of material."""
