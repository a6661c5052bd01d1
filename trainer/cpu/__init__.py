"""What a process that computes on CPUs knows of its machine. Nothing here imports PyTorch."""
