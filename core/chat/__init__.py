"""The one client of outside chat endpoints."""
