"""A sandbox's limits on memory, processes, disk and time."""
