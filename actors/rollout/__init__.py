"""The rollout worker: it takes an assignment from its start to its score, in a sandbox or on a device."""
