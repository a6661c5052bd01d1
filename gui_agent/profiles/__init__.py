"""What differs between GUI models, as data."""
