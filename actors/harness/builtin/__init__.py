"""The harnesses that Clawtree ships, one to a file."""
