"""The prefix forest: building it, dividing it among ranks and passes, and running a model over it."""
