"""The prefix forest and the policy update, in plain PyTorch. Internal."""
