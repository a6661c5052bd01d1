"""The reward-hacking monitor: it scores an attempt again without the changes that its task did not ask for."""
