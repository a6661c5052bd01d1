"""The saved calls of rollouts that have not ended, from which one that is cut off goes on."""
