"""The shipped rollout kinds: a harness in a sandbox, and the GUI agent on a device. See jobs/plan/rollout_kind.py."""
