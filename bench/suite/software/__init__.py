"""Software Development."""
