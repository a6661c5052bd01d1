"""Mock apps: single HTML pages with seeded tasks, state verifiers and reference solutions."""
