"""What explains a score to people. None of it changes a score."""
