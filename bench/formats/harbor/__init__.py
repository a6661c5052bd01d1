"""Harbor, the task format of Terminal-Bench."""
