"""The verifier, which turns an attempt into a score: by the task's checker, a judge, and the user's own function."""
