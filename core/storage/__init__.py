"""The run folder on disk, and its mirror in object storage."""
