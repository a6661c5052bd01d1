"""The app route: a description, and some of an evaluation's failures, make a brief."""

import json
import random
from collections.abc import Sequence

from clawtree.core.reading.fields import Fields
from clawtree.jobs.plan.digests import digest
from clawtree.synth.client import Model
from clawtree.synth.ledger import Ledger
from clawtree.synth.routes.route import Brief

FAILURES_SHOWN = 12
_ANY_APP = "an everyday app of your own choice"


class AppRoute:
    """The descriptions take turns. Another description, or other failures, begin a new series of ids."""

    name = "app"

    def __init__(self, descriptions: Sequence[str], failures: Sequence[Fields], seed: int) -> None:
        self._descriptions = list(dict.fromkeys(descriptions)) or [_ANY_APP]
        self._failures = failures
        self._seed = seed

    async def briefs(self, count: int, ledger: Ledger, model: Model, lanes: int) -> list[Brief]:
        return [self._brief(*divmod(index, len(self._descriptions))) for index in range(count)]

    def _brief(self, turn: int, place: int) -> Brief:
        text = self._descriptions[place]
        name = f"{self.name}-{digest(json.dumps([text, self._failures]))[:8]}-{turn + 1}"
        shown = random.Random(f"{self._seed} {name}").sample(self._failures, min(len(self._failures), FAILURES_SHOWN))
        return Brief(name, text, self.name, {"number": turn + 1, "failures": shown})
