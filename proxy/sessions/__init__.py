"""A rollout inside the proxy: its session, its limits and its call tree."""
