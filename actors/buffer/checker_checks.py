"""Which tasks' checkers work on the untouched task. One worker tries each, for all."""

import asyncio
from collections.abc import Hashable
from typing import Literal

REMEMBERED = 10_000
EngineRole = Literal["control", "probe", "none", "skip"]
"""What a worker must do before a rollout: try the checker, probe the task as well, nothing, or give the rollout up."""


class CheckerChecks:
    """A claim ends with its rollout's ticket, so a worker that dies holds up no other."""

    def __init__(self) -> None:
        self._outcomes: dict[Hashable, asyncio.Future[bool]] = {}
        self._claims: dict[str, tuple[Hashable, asyncio.Future[bool]]] = {}

    async def claim(self, task: Hashable, ticket: str) -> bool:
        """Whether the caller must try it. Those that waited for a try that failed each make their own."""
        if task in self._outcomes:
            return not await asyncio.shield(self._outcomes[task])
        if len(self._outcomes) >= REMEMBERED:
            del self._outcomes[next(iter(self._outcomes))]
        self._outcomes[task] = asyncio.get_running_loop().create_future()
        self._claims[ticket] = task, self._outcomes[task]
        return True

    def settle(self, ticket: str, passed: bool) -> None:
        if ticket in self._claims:
            task, outcome = self._claims.pop(ticket)
            outcome.set_result(passed)
            if not passed:
                self._outcomes.pop(task, None)
