"""The real Learner, without a model or engines."""

from collections.abc import Sequence
from typing import Any, cast

from clawtree.actors.learner.learner import Learner
from clawtree.actors.learner.plan import LearnerPlan


class _NoEngines:
    """The weight sync of a run that has no engines."""

    def check_gap(self, gap: float, version: int) -> None:
        """Do nothing."""

    async def sync_weights(self, version: int, engines: Sequence[Any]) -> float:
        return 0.0


class IntakeLearner(Learner):
    """A `Learner` that reads, describes and hands on each batch, and has no weights to sync or to save."""

    def __init__(self, plan: LearnerPlan, ranks: Sequence[Any]) -> None:
        super().__init__(plan, [], ranks)
        self._weight_sync = cast(Any, _NoEngines())

    async def checkpoint(self, keep: int) -> None:
        """Do nothing."""
