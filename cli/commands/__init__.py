"""The commands of `clawtree`, a few related ones to a file."""
