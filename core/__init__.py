"""Records, protocols, errors and the run folder. Internal."""
