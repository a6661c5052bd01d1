"""The rollout buffer: it admits groups, hands out their rollouts, and forms the learner's batches."""
