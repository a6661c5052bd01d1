"""The proxy's HTTP server on Ray Serve, and the client of its admin routes."""
