"""Tasks that change while the agent works: their events, and their simulated user."""
