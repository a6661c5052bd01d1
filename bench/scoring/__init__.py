"""The parts of a score: a task's checker, a judge for its rubric, and a user's own verifier."""
