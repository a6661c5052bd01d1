"""What stands behind the proxy: an engine, an outside endpoint, or a script."""
