"""A task as the person sees it: its steps, the request that it waits on, and its end."""

import asyncio
import logging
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

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """A question that a task has put to the user, with the future that takes the reply."""

    kind: RequestKind
    text: str
    reply: asyncio.Future[bool | str]
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    asked_at: float = field(default_factory=time.time)


class Progress:
    """The state of one task. The task writes it, and the terminal or the MCP server waits on it."""

    def __init__(self, goal: str, answer_timeout_s: float) -> None:
        self.id = secrets.token_hex(4)
        self.goal = goal
        self.steps: list[str] = []
        self.screenshot = b""
        self.end: End | None = None
        self.result = ""
        self.details: dict[str, Any] = {}
        self.withdrawn = False
        self._request: Request | None = None
        self._answer_timeout_s = answer_timeout_s
        self._changed = asyncio.Event()

    @property
    def request(self) -> Request | None:
        """The request that waits for a reply, if any."""
        return self._request if self._request and not self._request.reply.done() else None

    def step(self, text: str) -> None:
        self.steps.append(_display_line(text))
        self._notify()

    def finish(self, end: End, result: str) -> None:
        """End the task, unless it has already ended."""
        if not self.end:
            log.debug("Task %s ends as %s after %d steps", self.id, end, len(self.steps))
            self.end = end
            self.result = _display_line(result)
            self._notify()

    async def ask(self, kind: RequestKind, text: str) -> bool | str | None:
        """Put a request to the user, and return the reply, or `None` if none comes in time."""
        self._request = Request(kind, _display_line(text), asyncio.get_running_loop().create_future())
        log.debug("Task %s waits for the user's %s", self.id, kind)
        self._notify()
        try:
            async with asyncio.timeout(self._answer_timeout_s):
                return await self._request.reply
        except TimeoutError:
            return None
        finally:
            self._request = None
            self._notify()

    def withdraw(self) -> None:
        """Take back any request at once, so that no reply slips in while the task is being cancelled."""
        self._request = None
        self.withdrawn = True

    def pending(self, kind: RequestKind, id: str) -> Request:
        """Return the waiting request with this kind and id, or raise. So a reply counts once, and for one request."""
        request = self.request
        require(
            request and (request.kind, request.id) == (kind, id), f"no {kind} with this id is waited for; see status"
        )
        assert request
        return request

    async def wait_until(self, condition: Callable[[], object], timeout_s: float | None = None) -> None:
        """Return once `condition` holds, or the time is up."""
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
        if self.end:
            return report | {"result": self.result, **self.details}
        return report

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def _display_line(text: str) -> str:
    """Return text as one bounded line, without the invisible marks that would make it read in another order."""
    line = "".join(letter if letter.isprintable() else " " for letter in printable(text))
    return line if len(line) <= SHOWN_CHARS else f"{line[: SHOWN_CHARS // 2]} [...] {line[-SHOWN_CHARS // 2 :]}"
