"""What stands between the agent and a real device: the allow list, the guard and the user's confirmation."""
