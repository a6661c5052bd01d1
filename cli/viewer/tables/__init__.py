"""The tables of rollouts and of tasks, which the server filters, sorts and cuts into pages."""
