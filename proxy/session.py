"""A rollout inside the proxy: its tree, its turn limit, its faults and its time spent waiting."""

import asyncio
import time
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from clawtree.core.errors import Fault
from clawtree.core.records import Call
from clawtree.core.seeds import derive_seed
from clawtree.proxy.call_tree import CallTree
from clawtree.proxy.chat import ApiError, ChatReply, ChatRequest, ContextOverflow, Pending

T = TypeVar("T")


class Backend(Protocol):
    def count_tokens(self, tree: CallTree, request: ChatRequest) -> int: ...

    async def accept(self, tree: CallTree, request: ChatRequest, seed: int) -> Pending:
        """Raise `ApiError` for a request that must be refused: after this, a stream has begun with status 200."""


@dataclass(frozen=True)
class Capture:
    calls: list[Call]
    fault: tuple[str, str] | None
    refused: str | None
    """`turns` or `context`, if the last request was refused for that limit."""


class Session:
    def __init__(self, backend: Backend, seed: int, max_turns: int | None, reply_timeout_s: float) -> None:
        self.tree = CallTree()
        self.last_used = time.monotonic()
        self._backend = backend
        self._seed = seed
        self._max_turns = max_turns
        self._reply_timeout_s = reply_timeout_s
        self._turns = 0
        self._fault: Fault | None = None
        self._refused: str | None = None
        self._waits: set[asyncio.Task[Any]] = set()
        self._waiting_since = self._waited_s = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._waits)

    @property
    def waited_s(self) -> float:
        """The time during which at least one call waited for the model."""
        return self._waited_s + (time.monotonic() - self._waiting_since if self._waits else 0)

    async def accept(self, request: ChatRequest) -> Pending:
        if self._fault:  # Not a 5xx, which a harness would retry for minutes.
            raise ApiError("invalid", f"this rollout has ended in a fault: {self._fault}")
        if self._max_turns is not None and self._turns >= self._max_turns:
            self._refused = "turns"
            raise ApiError("invalid", f"this rollout has used its {self._max_turns} turns")
        self._turns += 1
        self._refused = None
        try:
            return await self._wait(self._backend.accept(self.tree, request, derive_seed(self._seed, self._turns)))
        except ContextOverflow:
            self._refused = "context"
            raise

    async def reply(self, pending: Pending) -> ChatReply:
        return await self._wait(pending.reply())

    def close(self) -> Capture:
        """Calls that are still pending were never delivered, and are dropped."""
        for wait in self._waits:
            wait.cancel()
        fault = (self._fault.boundary, self._fault.detail) if self._fault else None
        return Capture(self.tree.calls, fault, self._refused)

    async def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        if not self._waits:
            self._waiting_since = time.monotonic()
        task = asyncio.create_task(work)
        self._waits.add(task)
        try:
            return await asyncio.wait_for(task, self._reply_timeout_s)
        except ApiError:
            raise
        except TimeoutError:
            fault = Fault("engine", f"no reply within proxy.reply_timeout_s={self._reply_timeout_s}")
        except Fault as error:
            fault = error
        except Exception as error:
            fault = Fault("proxy", f"{type(error).__name__}: {error}")
        finally:
            self._waits.remove(task)
            self.last_used = time.monotonic()
            if not self._waits:
                self._waited_s += self.last_used - self._waiting_since
        if self._max_turns is not None:  # A served conversation is not a rollout, and may try again.
            self._fault = fault
        raise ApiError("server", str(fault))
