"""Clawtree's public Python names. Everything in the other packages is internal.

Each job checks its input before it imports Ray and PyTorch, so that a mistake is reported at once.
"""

from typing import Any

from clawtree.core.errors import ClawtreeError, InputError
from clawtree.core.records import Call, Rollout
from clawtree.core.rollout_log import read_rollouts
from clawtree.jobs.export import export
from clawtree.jobs.plan import prepare
from clawtree.jobs.recipe import load_settings
from clawtree.jobs.settings import Settings

__all__ = [
    "Call",
    "ClawtreeError",
    "InputError",
    "Rollout",
    "Settings",
    "evaluate",
    "export",
    "load_settings",
    "read_rollouts",
    "train",
]


def train(settings: Settings) -> dict[str, Any]:
    """Train, or resume the run in `run.dir`, and return its summary."""
    with prepare("train", settings) as plan:
        from clawtree.jobs.training import run_training

        return run_training(plan)


def evaluate(settings: Settings) -> dict[str, Any]:
    """Score a model or an endpoint, or resume doing so in `run.dir`, and return the summary."""
    with prepare("eval", settings) as plan:
        from clawtree.jobs.evaluation import run_evaluation

        return run_evaluation(plan)
