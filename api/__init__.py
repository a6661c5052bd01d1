"""Clawtree's public Python names. Everything in the other packages is internal.

Each job checks its input before it imports Ray and PyTorch, so that a mistake is reported at once.
"""

import secrets
import shutil
from typing import Any

from clawtree.api.planning import GivenSettings, Reward, Rows, planned, settings_of
from clawtree.core.errors import ClawtreeError, InputError
from clawtree.core.records.rollout import Call, Rollout
from clawtree.core.storage.disk import user_path
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.evaluate.many_runs import compare
from clawtree.jobs.reporting.notebook import StepCallback
from clawtree.jobs.sft.collection import run_collection
from clawtree.jobs.sft.examples import data_sources, load_examples
from clawtree.jobs.train.export import export
from clawtree.jobs.train.finished import finished_summary
from clawtree.proxy.outside.unfinished import read_rollouts
from clawtree.trainer.algorithms.algorithm import Algorithm, Critic
from clawtree.trainer.losses.loss import LossInputs

__all__ = [
    "Algorithm",
    "Call",
    "ClawtreeError",
    "Critic",
    "InputError",
    "LossInputs",
    "Rollout",
    "Settings",
    "check",
    "collect",
    "compare",
    "evaluate",
    "export",
    "load_settings",
    "read_rollouts",
    "sft",
    "train",
]


def train(
    settings: GivenSettings,
    *,
    tasks: Rows | None = None,
    heldout: Rows | None = None,
    verifier: Reward | None = None,
    on_step: StepCallback | None = None,
) -> dict[str, Any]:
    """Train, or resume the run in `run.dir`, and return its summary."""
    with planned("train", settings, tasks, heldout, verifier) as plan:
        if summary := finished_summary(plan):
            return summary
        from clawtree.jobs.train.job import run_training

        return run_training(plan, on_step)


def check(
    settings: GivenSettings, *, tasks: Rows | None = None, heldout: Rows | None = None, verifier: Reward | None = None
) -> dict[str, Any]:
    """Estimate what `train` would need, and try each of its parts once. `run.dir` is left as it is."""
    dry_run = settings_of(settings, heldout)
    run_dir = user_path(dry_run.run.dir or "runs/new").absolute()
    same_disk = run_dir if run_dir.is_dir() else run_dir.parent
    folder = same_disk / f".check-{secrets.token_hex(4)}"
    dry_run.run.dir = str(folder)
    dry_run.run.mirror = None
    dry_run.algorithm.value_warmup = 0
    try:
        with planned("train", dry_run, tasks, heldout, verifier) as plan:
            from clawtree.jobs.train.dry_run import run_dry_run

            return run_dry_run(plan)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def evaluate(settings: GivenSettings, *, tasks: Rows | None = None, verifier: Reward | None = None) -> dict[str, Any]:
    """Score a model or an endpoint, or resume doing so in `run.dir`, and return the summary."""
    with planned("eval", settings, tasks, verifier=verifier) as plan:
        from clawtree.jobs.evaluate.job import run_evaluation

        return run_evaluation(plan)


def collect(settings: GivenSettings, *, tasks: Rows | None = None, verifier: Reward | None = None) -> dict[str, Any]:
    """Record a teacher's rollouts, or resume doing so in `run.dir`, export the good ones, and return the summary."""
    with planned("collect", settings, tasks, verifier=verifier) as plan:
        return run_collection(plan)


def sft(settings: GivenSettings, *, on_step: StepCallback | None = None) -> dict[str, Any]:
    """Fine-tune on `sft.data`, or resume the run in `run.dir`, and return its summary."""
    data_sources(settings_of(settings).sft)
    with planned("sft", settings) as plan:
        examples = load_examples(plan)
        from clawtree.jobs.sft.job import run_fine_tuning

        return run_fine_tuning(plan, examples, on_step)
