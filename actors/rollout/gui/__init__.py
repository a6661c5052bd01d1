"""GUI episodes: an agent on a leased device, through the proxy. Internal."""
