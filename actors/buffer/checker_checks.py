"""The sanity check of a task's checker: it must run on the untouched task before any agent tries that task.

A checker that passes, and later fails on an agent's work, was broken by the agent, who scores 0. One that fails
untouched is a fault. One worker runs the check, and the task's other rollouts wait for its outcome.
"""

import asyncio
from collections.abc import Hashable
from typing import Literal

MAX_CHECKED_TASKS = 10_000
CheckerDuty = Literal["control", "probe", "none", "skip"]
"""What a worker must do before a rollout: try the checker, probe the task as well, nothing, or give the rollout up."""


class CheckerChecks:
    """The checks that have passed or are running. A claim ends with its ticket, so a dead worker holds up no other."""

    def __init__(self) -> None:
        self._outcomes: dict[Hashable, asyncio.Future[bool]] = {}
        self._claims: dict[str, tuple[Hashable, asyncio.Future[bool]]] = {}

    async def claim(self, task: Hashable, ticket: str) -> bool:
        """Return whether the caller must run the check. All who waited for a check that failed run their own."""
        if task in self._outcomes:
            return not await asyncio.shield(self._outcomes[task])
        if len(self._outcomes) >= MAX_CHECKED_TASKS:
            del self._outcomes[next(iter(self._outcomes))]
        self._outcomes[task] = asyncio.get_running_loop().create_future()
        self._claims[ticket] = task, self._outcomes[task]
        return True

    def settle(self, ticket: str, passed: bool) -> None:
        """End the ticket's claim, if it has one."""
        if ticket in self._claims:
            task, outcome = self._claims.pop(ticket)
            outcome.set_result(passed)
            if not passed:
                self._outcomes.pop(task, None)
