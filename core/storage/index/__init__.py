"""The viewer's index of a run: a row for each rollout, and a full-text search. It is only a cache of the log."""
