"""What the assistant remembers of each user."""
