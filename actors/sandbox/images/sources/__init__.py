"""Where images come from: registries and archives."""
