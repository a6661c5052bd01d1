"""How a run's parts are made, whether Ray hosts them or the driver does. Nothing here imports Ray Serve."""
