"""The jobs behind the commands: each wires actors together. Internal."""
