"""Live containers for every kind of sandbox. A kind starts a container, and group.py does the rest."""
