"""Content & Domain."""
