"""The learner's ranks without a model. Nothing here imports PyTorch."""

from types import SimpleNamespace
from typing import Any

from clawtree.actors.learner.batch_metrics import describe_batch
from clawtree.actors.learner.packed_batch import PackedBatch
from clawtree.actors.learner.plan import LearnerPlan


class CountingRank:
    """A rank that decodes and describes each batch as a `LearnerWorker` does, and then only counts its tokens."""

    def __init__(self, plan: LearnerPlan) -> None:
        self._algorithm = plan.algorithm

    async def step(self, batch: PackedBatch) -> Any:
        groups = batch.unpack()
        tokens = sum(len(call.added) + len(call.reply) for group in groups for each in group for call in each.calls)
        metrics = describe_batch(groups, self._algorithm) | {"passes": 0, "skipped_fraction": 0}
        metrics |= {f"tokens/{name}": tokens for name in ("calls", "chains", "forest", "trained")}
        return SimpleNamespace(metrics=metrics, on_policy_gap=None)


def build_learner(plan: LearnerPlan, ranks: list[CountingRank]) -> Any:
    from perf.buffer.learner import IntakeLearner

    return IntakeLearner(plan, ranks)
