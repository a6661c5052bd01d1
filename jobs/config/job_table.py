"""The jobs that have a run folder, and the traits in which they differ."""

from dataclasses import dataclass
from typing import Literal

JobName = Literal["train", "eval", "serve", "collect", "sft"]


@dataclass(frozen=True)
class Job:
    """One job's traits. Shared code reads these, and never tests the job's name."""

    name: JobName
    runs_tasks: bool = False
    """Whether it runs rollouts of `tasks.source`."""
    calls_model: bool = True
    """Whether it needs replies, from engines, an endpoint or a replay."""
    has_learner: bool = False
    """Whether it trains weights and writes checkpoints. The same command then resumes in the same default folder."""
    is_rl: bool = False
    """Whether it trains on its own rollouts, which attempts each task many times."""
    collects: bool = False
    """Whether its rollouts become demonstrations."""
    scores_heldout: bool = False
    """Whether it takes the held-out part of a source that has two."""
    can_be_compared: bool = False
    """Whether `compare` reads its scores."""
    endpoint_refusal: str | None = None
    """The error for `endpoint=URL`, if the job cannot use one."""
    extended_by: str | None = None
    """The setting that makes a finished run go on."""
    free_when_finished: tuple[str, ...] = ()
    """The keys and sections that still have an effect on a finished run of this job."""


_TABLE = (
    Job(
        "train",
        runs_tasks=True,
        has_learner=True,
        is_rl=True,
        can_be_compared=True,
        endpoint_refusal="an endpoint cannot be trained; give model=NAME, or use `clawtree eval`",
        extended_by="steps",
    ),
    Job("eval", runs_tasks=True, scores_heldout=True, can_be_compared=True, extended_by="tasks.attempts"),
    Job(
        "collect",
        runs_tasks=True,
        collects=True,
        extended_by="tasks.attempts",
        free_when_finished=("collect", "algorithm.labels"),
    ),
    Job(
        "sft",
        calls_model=False,
        has_learner=True,
        endpoint_refusal="an endpoint cannot be fine-tuned; give model=NAME",
        extended_by="sft.epochs",
    ),
    Job("serve"),
)
JOBS: dict[str, Job] = {job.name: job for job in _TABLE}
