"""clawtree-bench: seeded families of multi-step work on files. All but `tasks` keeps to Python 3.9."""
