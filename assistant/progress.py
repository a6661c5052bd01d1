"""A task as the person sees it: its steps, the request that it waits on, and its end."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from clawtree.core.errors import require
from clawtree.jobs.reporting.terminal import printable

End = Literal["done", "failed", "refused", "unanswered", "cancelled", "fault"]
RequestKind = Literal["confirmation", "answer"]
SHOWN_CHARS = 1000
SHOWN_STEPS = 12


@dataclass(frozen=True)
class Request:
    kind: RequestKind
    text: str
    reply: asyncio.Future[bool | str]
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    asked_at: float = field(default_factory=time.time)


class Progress:
    def __init__(self, goal: str, patience_s: float) -> None:
        self.id = secrets.token_hex(4)
        self.goal = goal
        self.steps: list[str] = []
        self.screenshot = b""
        self.end: End | None = None
        self.result = ""
        self.details: dict[str, Any] = {}
        self.withdrawn = False
        self._request: Request | None = None
        self._patience_s = patience_s
        self._changed = asyncio.Event()

    @property
    def request(self) -> Request | None:
        return self._request if self._request and not self._request.reply.done() else None

    def step(self, text: str) -> None:
        self.steps.append(shown(text))
        self._notify()

    def finish(self, end: End, result: str) -> None:
        """The first end counts."""
        if not self.end:
            self.end, self.result = end, shown(result)
            self._notify()

    async def ask(self, kind: RequestKind, text: str) -> bool | str | None:
        """`None` where no reply comes in time."""
        self._request = Request(kind, shown(text), asyncio.get_running_loop().create_future())
        self._notify()
        try:
            async with asyncio.timeout(self._patience_s):
                return await self._request.reply
        except TimeoutError:
            return None
        finally:
            self._request = None
            self._notify()

    def withdraw(self) -> None:
        """At once, so that no reply slips in while the task is being cancelled."""
        self._request, self.withdrawn = None, True

    def pending(self, kind: RequestKind, id: str) -> Request:
        """A reply counts only for the request that it names, and once."""
        request = self.request
        require(
            request and (request.kind, request.id) == (kind, id), f"no {kind} with this id is waited for; see status"
        )
        assert request
        return request

    async def wait_until(self, condition: Callable[[], object], timeout_s: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not condition():
                    await self._changed.wait()

    def report(self) -> dict[str, Any]:
        request = self.request
        state = self.end or (f"needs_{request.kind}" if request else "running")
        report = {"task": self.id, "state": state, "steps": len(self.steps), "last_steps": self.steps[-SHOWN_STEPS:]}
        if request:
            return report | {"request": request.id, "question": request.text}
        return report | ({"result": self.result, **self.details} if self.end else {})

    def _notify(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()


def shown(text: str) -> str:
    """Also without the invisible marks that would make it read in another order."""
    line = "".join(letter if letter.isprintable() else " " for letter in printable(text))
    return line if len(line) <= SHOWN_CHARS else f"{line[: SHOWN_CHARS // 2]} [...] {line[-SHOWN_CHARS // 2 :]}"
