"""What `sft` takes from a run of `serve`."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path

from clawtree.core.errors import require
from clawtree.core.records.rollout import Rollout
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.sft.collection import MIN_SCORE, demonstrated
from clawtree.proxy.outside.unfinished import read_rollouts
from clawtree.proxy.rendering.demonstrations import Demonstration

log = logging.getLogger(__name__)


def served_rollouts(run_dir: Path, settings: Settings) -> Iterator[tuple[Rollout, list[Demonstration]]]:
    """Yield the rollouts whose reward reaches `collect.min_score`. By default, a run with no rewards gives all."""
    total = 0
    rewarded = 0
    with_requests = 0
    for rollout in _without_faults(run_dir):
        total += 1
        rewarded += rollout.score is not None
        with_requests += any(call.request for call in rollout.calls)
    require(total, f"{run_dir} holds no conversation; record some, or leave it out of sft.data")
    require(with_requests, f"{run_dir} is from a release whose `serve` kept no requests; record it again")
    if with_requests < total:
        log.warning(
            "%d rollouts of %s were stored without their requests, and are left out", total - with_requests, run_dir
        )
    min_score = settings.collect.min_score
    if min_score is None:
        min_score = MIN_SCORE if rewarded else -math.inf
    taken = 0
    for found in demonstrated(run_dir, _without_faults(run_dir), min_score, settings):
        taken += 1
        yield found
    rule = f"score at least {min_score:g}" if math.isfinite(min_score) else "have a reply to train on"
    log.info("%d of the %d rollouts of %s %s; %d have a reward", taken, total, run_dir, rule, rewarded)


def _without_faults(run_dir: Path) -> Iterator[Rollout]:
    return (rollout for rollout in read_rollouts(run_dir) if not rollout.fault)
