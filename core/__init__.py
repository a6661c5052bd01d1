"""Records, protocols, errors and the run folder. The names in `__all__` are public; the modules are internal."""

from clawtree.core.errors import ClawtreeError, InputError
from clawtree.core.records import Call, Rollout
from clawtree.core.rollout_log import read_rollouts

__all__ = ["Call", "ClawtreeError", "InputError", "Rollout", "read_rollouts"]
