"""Process 1 of a container. The node's own Python runs it, which may be as old as 3.8, with its standard library."""
