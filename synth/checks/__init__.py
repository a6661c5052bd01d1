"""The checks that a drafted task must pass."""
