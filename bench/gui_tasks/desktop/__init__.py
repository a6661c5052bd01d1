"""Tasks for the sandboxed Linux desktop, and its file manager."""
