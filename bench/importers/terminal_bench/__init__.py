"""Terminal-Bench 1: `task.yaml`, `docker-compose.yaml`, `run-tests.sh`, `tests/` and a solution."""
