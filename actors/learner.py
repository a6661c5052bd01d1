"""The central learner: it trains on a batch, pushes checked weights, and writes checkpoints."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import get_args

import torch
from transformers import AutoTokenizer

from clawtree.actors.buffer import TrainingBatch
from clawtree.actors.engine.weights import TrainableEngine
from clawtree.actors.models import Compute, fetch_model
from clawtree.actors.push import WeightPusher
from clawtree.core.checkpoints import Checkpoint, DataPosition, new_checkpoint
from clawtree.core.errors import require
from clawtree.core.records import Group, Label
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer

END_REASONS = (
    "finished",
    "exited",
    "length",
    "turns",
    "tokens",
    "context",
    "time",
    "output",
    "memory",
    "processes",
    "checker",
)


@dataclass(frozen=True)
class LearnerPlan:
    model: str
    algorithm: AlgorithmSettings
    settings: LearnerSettings
    temperature: float
    compute: Compute
    run_dir: Path
    resume: Checkpoint | None


class CentralLearner:
    def __init__(self, plan: LearnerPlan, engine: TrainableEngine) -> None:
        visible = (plan.run_dir / "config.yaml").exists()
        require(visible, f"the learner's node does not see run.dir={plan.run_dir}; put it on a shared file system")
        torch.set_num_threads(plan.compute.threads())
        self._run_dir = plan.run_dir
        self._source = fetch_model(plan.model)
        self._trainer = Trainer(
            self._source,
            plan.algorithm,
            plan.settings,
            temperature=plan.temperature,
            dtype=plan.compute.dtype,
            device=plan.compute.device,
            resume=plan.resume,
        )
        self._pusher = WeightPusher(
            self._trainer.policy, engine, plan.compute.dtype, plan.temperature, plan.settings.max_logprob_gap
        )
        self._unsaved: DataPosition | None = None

    async def push(self) -> float:
        return await self._pusher.push(self._trainer.version)

    async def step(self, batch: TrainingBatch) -> dict[str, float]:
        started = time.monotonic()
        self._unsaved = None  # A step that fails part-way leaves weights that no checkpoint may hold.
        result = self._trainer.step(batch.groups)
        self._pusher.check_gap(result.fresh_gap or 0.0, self._trainer.version - 1)
        trained = time.monotonic()
        gap = await self.push()
        self._unsaved = batch.position
        return {
            "step": self._trainer.version,
            **_describe(batch.groups),
            **_describe_harnesses(batch.groups),
            **result.metrics,
            "logprob_gap": max(gap, result.fresh_gap or 0.0),
            "time/train_s": trained - started,
            "time/push_s": time.monotonic() - trained,
        }

    async def checkpoint(self, keep: int) -> None:
        """Does nothing if no step has finished since the last one."""
        if self._unsaved:
            with new_checkpoint(self._run_dir, self._trainer.version, self._unsaved, keep) as checkpoint:
                self._trainer.save(checkpoint)
                AutoTokenizer.from_pretrained(self._source).save_pretrained(checkpoint.model)
            self._unsaved = None


def _describe(groups: Sequence[Group]) -> dict[str, float]:
    rollouts = [rollout for group in groups for rollout in group]
    labels = Counter(call.label for rollout in rollouts for call in rollout.calls)
    ends = Counter(rollout.end for rollout in rollouts)
    return {
        "reward": fmean(rollout.score or 0.0 for rollout in rollouts),
        "rollouts": len(rollouts),
        "signal_fraction": fmean(len({rollout.score for rollout in group}) > 1 for group in groups),
        "reply_length": fmean(len(call.reply) for rollout in rollouts for call in rollout.calls),
        "turns": fmean(len(rollout.calls) for rollout in rollouts),
        **{f"calls/{label}": labels[label] for label in get_args(Label)},
        **{f"end/{reason}": ends[reason] / len(rollouts) for reason in END_REASONS},
    }


def _describe_harnesses(groups: Sequence[Group]) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for harness in sorted({group[0].harness for group in groups}):
        own = _describe([group for group in groups if group[0].harness == harness])
        metrics |= {f"harness/{harness}/{name}": own[name] for name in ("reward", "rollouts", "turns", "reply_length")}
    return metrics
