"""Planning & Knowledge."""
