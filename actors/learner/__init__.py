"""The learner: it has its workers train a batch, syncs the weights, and writes checkpoints."""
