"""Training runs on clusters that are made on this machine."""
