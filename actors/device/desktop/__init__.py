"""A sandboxed Linux desktop as a device."""
