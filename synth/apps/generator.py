"""The app generator: a description, and some of an evaluation's failures, make a spec."""

import json
import random
from collections.abc import Sequence

from clawtree.core.reading.fields import Fields
from clawtree.jobs.plan.digests import digest
from clawtree.synth.client import WriterModel
from clawtree.synth.generators.base import TaskSpec
from clawtree.synth.journal import SynthesisJournal

FAILURES_SHOWN = 12
_ANY_APP = "an everyday app of your own choice"


class AppGenerator:
    """Makes the specs of apps.

    The descriptions take turns. Another description, or other failures, begin a new series of ids.
    """

    name = "app"

    def __init__(self, descriptions: Sequence[str], failures: Sequence[Fields], seed: int) -> None:
        self._descriptions = list(dict.fromkeys(descriptions)) or [_ANY_APP]
        self._failures = failures
        self._seed = seed

    async def specs(
        self, count: int, journal: SynthesisJournal, model: WriterModel, concurrency: int
    ) -> list[TaskSpec]:
        return [self._spec(*divmod(index, len(self._descriptions))) for index in range(count)]

    def _spec(self, turn: int, place: int) -> TaskSpec:
        text = self._descriptions[place]
        name = f"{self.name}-{digest(json.dumps([text, self._failures]))[:8]}-{turn + 1}"
        shown = random.Random(f"{self._seed} {name}").sample(self._failures, min(len(self._failures), FAILURES_SHOWN))
        return TaskSpec(name, text, self.name, {"number": turn + 1, "failures": shown})
