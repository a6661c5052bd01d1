"""A rollout inside the proxy: its tree, its limits, its retries, its faults and its time spent waiting."""

import asyncio
import itertools
import logging
import time
import traceback
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from clawtree.core.errors import AttemptFailed, Fault
from clawtree.core.records.excerpts import last_results
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Call
from clawtree.core.seeds import derive_seed
from clawtree.proxy.chat import ApiError, ChatReply, ChatRequest, ContextOverflow, Pending
from clawtree.proxy.digests import retry_digest
from clawtree.proxy.sessions.call_tree import CallTree
from clawtree.proxy.sessions.labels import Caller, label_calls
from clawtree.proxy.sessions.replaying import ReplayingBackend
from clawtree.proxy.sessions.requests import RequestKeeper
from clawtree.proxy.sessions.saved_calls import CallPacker, Progress, SavedCall
from clawtree.proxy.sessions.waiting import WaitingTime

T = TypeVar("T")
CONTROL_TIMEOUT_S = 120
DEFAULT_TURNS = 30

log = logging.getLogger(__name__)


class Backend(Protocol):
    """The source of replies: an engine, an outside endpoint or a script."""

    def count_tokens(self, tree: CallTree, request: ChatRequest) -> int: ...

    async def accept(self, tree: CallTree, request: ChatRequest, seed: int) -> Pending:
        """Accept a request, or refuse it with `ApiError`. After this, a stream has begun with status 200."""


@dataclass(frozen=True)
class Limits:
    """The limits of one rollout, which the proxy enforces."""

    turns: int | None
    """The most model calls. `None` stands for `DEFAULT_TURNS`."""
    tokens: int | None = None
    """The most sampled tokens, over all calls."""
    keep_requests: bool = False
    nominal_reply_tokens: int | None = None
    """The reply length that the harness was told for want of a limit. A request for just that many has none."""
    temperature: float | None = None
    """The sampling temperature, in place of the run's."""


@dataclass(frozen=True)
class Capture:
    """Everything that the proxy recorded of a rollout, which its worker gets when the session closes."""

    calls: list[Call]
    fault: tuple[str, str] | None
    """The part that failed, and the reason. A faulted rollout is tried again, and has no score."""
    refused: str | None
    """`turns`, `tokens` or `context`, if the last request was refused for that limit."""
    turns: int = 0
    """The main agent's replies, which only a `HookedSession` counts."""
    images: dict[str, bytes] = field(default_factory=dict)
    """The images of its requests, by hash."""
    failure: tuple[str, str] | None = None
    """The part that failed on one of its requests, and works on a harmless one, with the reason. It scores 0."""
    last_messages: list[Message] = field(default_factory=list)
    """The end of the request that was `refused`."""
    replayed: int = 0
    """The number of its first calls that were answered from a record."""
    mismatch: str = ""
    """Why that replay ended before its record did."""
    progress: Progress | None = None
    """The calls that were still to be saved, if the worker asked for them."""


@dataclass
class AcceptedCall:
    """An accepted request. Its reply is sampled to the end even if the client goes away, so a retry can have it."""

    prompt_tokens: int
    caller: Caller
    reply: asyncio.Task[ChatReply]
    connected: bool = True
    deliveries: int = 0

    @property
    def failed(self) -> bool:
        return self.reply.done() and (self.reply.cancelled() or self.reply.exception() is not None)

    @property
    def calls(self) -> list[int]:
        """The indices of its replies in the tree, once they are sampled."""
        if not self.reply.done() or self.failed:
            return []
        first = self.reply.result()
        return [reply.call for reply in (first, *first.others)]


class Session:
    """The proxy's state of one rollout.

    It applies the limits, answers retries, and records the first fault. Without `limits` it is a conversation under
    `clawtree serve`, which a fault does not end.
    """

    def __init__(self, backend: Backend, seed: int, limits: Limits | None, reply_timeout_s: float) -> None:
        self.tree = CallTree()
        self.last_used = time.monotonic()
        self._backend = backend
        self._seed = seed
        self._limits = limits
        self._reply_timeout_s = reply_timeout_s
        self._requests = RequestKeeper(self.tree.images) if limits and limits.keep_requests else None
        self._started = 0
        self._numbers = itertools.count(1)
        self._accepted: list[AcceptedCall] = []
        self._by_request: dict[bytes, AcceptedCall] = {}
        self._fault: Fault | AttemptFailed | None = None
        self._refused: str | None = None
        self._last_results: list[Message] = []
        self._packer: CallPacker | None = None
        self.replaying: ReplayingBackend | None = None
        self._workspaces: dict[int, str] = {}
        """The workspace's digest for the call that is being sampled, by its index."""
        self._waits: set[asyncio.Task[Any]] = set()
        self._waiting = WaitingTime()

    @property
    def busy(self) -> bool:
        return bool(self._waits)

    @property
    def turn(self) -> int:
        """The number of calls that the rollout has begun."""
        return self._started

    @property
    def waited_s(self) -> float:
        """The time during which at least one call waited for the model."""
        return self._waiting.seconds()

    def save_calls(self) -> None:
        """Keep from now on what `progress` needs."""
        self._packer = CallPacker(self.tree)

    def replay(self, record: Sequence[SavedCall]) -> None:
        """Answer the first calls from a record. They count towards the rollout's limits like any others."""
        self.replaying = ReplayingBackend(self._backend, record)
        self._backend = self.replaying

    def progress(self, start: int) -> Progress:
        """Return the new calls from index `start` on. The replayed ones are left out, since the worker has them."""
        assert self._packer is not None
        start = max(start, self.replaying.replayed if self.replaying else 0)
        return Progress(start, self._packer.pack_from(start), self._awaited_call())

    def note_workspace(self, call: int, digest: str) -> None:
        """Keep a digest of the workspace with a call, unless its reply has come while the digest was taken."""
        if call == self._awaited_call():
            self._workspaces[call] = digest

    async def accept(self, request: ChatRequest, caller: Caller) -> AcceptedCall:
        """Begin a call, or return the earlier one of which this request is a retry.

        A retry may differ in `max_tokens`, `stream` and `model`.
        """
        if self._fault:  # Not a 5xx, which a harness would retry for minutes.
            raise ApiError("invalid", f"this rollout has ended: {self._fault}")
        identity = retry_digest(request)
        earlier = self._by_request.get(identity)
        if earlier and self._is_retry_of(earlier):
            log.debug("Session %x: a retry gets the earlier reply", self.tree.id)
            earlier.connected = True
            return earlier
        accepted = await self._begin(request, caller)
        self._by_request[identity] = accepted
        self._accepted.append(accepted)
        return accepted

    def close(self) -> Capture:
        """End the session, label its calls and return them. Pending calls have no tokens yet, and are cancelled."""
        answered = {call: accepted for accepted in self._accepted for call in accepted.calls}
        for wait in self._waits:
            wait.cancel()
        calls = self.tree.calls
        callers = {index: accepted.caller for index, accepted in answered.items() if accepted.deliveries}
        labels = label_calls(self.tree, callers)
        for index, call in enumerate(calls):
            call.label = labels.get(index, "abandoned")
        log.debug("Closed session %x after %d calls; limit reached: %s", self.tree.id, len(calls), self._refused)
        if self.replaying:
            self.replaying.stop()
        ended = (self._fault.boundary, self._fault.detail) if self._fault else None
        is_own_failure = isinstance(self._fault, AttemptFailed)
        return Capture(
            calls,
            fault=None if is_own_failure else ended,
            refused=self._refused,
            images=self.tree.images,
            failure=ended if is_own_failure else None,
            last_messages=self._last_results if self._refused else [],
            replayed=self.replaying.replayed if self.replaying else 0,
            mismatch=self.replaying.mismatch if self.replaying else "",
        )

    def _awaited_call(self) -> int | None:
        """Return the index that the next call will get, if just one is being sampled."""
        is_replaying = self.replaying and self.replaying.is_replaying
        index = len(self.tree.calls)
        return index if self.busy and self._started == index + 1 and not is_replaying else None

    async def _begin(self, request: ChatRequest, caller: Caller) -> AcceptedCall:
        request = self._within_limits(request)
        if self._limits and self._limits.temperature is not None:
            request = replace(request, temperature=self._limits.temperature)
        self._started += request.n
        self._refused = None
        seed = derive_seed(self._seed, next(self._numbers))
        accepting = self._start(self._backend.accept(self.tree, request, seed))
        await asyncio.wait([accepting])
        if accepting.cancelled():
            raise ApiError("invalid", "this rollout has ended")
        try:
            pending = accepting.result()
        except ApiError as error:
            self._started -= request.n
            self._refused = "context" if isinstance(error, ContextOverflow) else None
            self._last_results = last_results(request.messages)
            raise
        return AcceptedCall(pending.prompt_tokens, caller, self._start(self._reply(pending, request, caller)))

    async def _reply(self, pending: Pending, request: ChatRequest, caller: Caller) -> ChatReply:
        reply = await pending.reply()
        if self._requests:
            for each in (reply, *reply.others):
                self.tree.calls[each.call].request = self._requests.keep(each.call, request)
        if self._packer:
            if self._workspaces and (digest := self._workspaces.pop(reply.call, "")):
                self.tree.calls[reply.call].workspace = digest
            for each in (reply, *reply.others):
                self._packer.note(each.call, request)
        return reply

    def _is_retry_of(self, earlier: AcceptedCall) -> bool:
        """Return whether a request that equals an earlier one should get that one's reply.

        A reply can be lost after it was sent, so in a rollout even a delivered one is repeated, once and straight away.
        """
        maybe_lost = self._limits is not None and earlier.deliveries == 1 and earlier is self._accepted[-1]
        return not earlier.connected and not earlier.failed and (earlier.deliveries == 0 or maybe_lost)

    def _within_limits(self, request: ChatRequest) -> ChatRequest:
        """Cap the request's `max_tokens` at what the rollout has left. Raises `ApiError` at a limit."""
        if self._limits is None:
            return request
        if request.max_tokens and request.max_tokens == self._limits.nominal_reply_tokens:
            request = replace(request, max_tokens=None)
        left = None
        if self._limits.tokens is not None:
            left = self._limits.tokens - sum(call.reply_tokens for call in self.tree.calls)
            left //= request.n
        out_of_turns = self._started + request.n > (self._limits.turns or DEFAULT_TURNS)
        if out_of_turns or (left is not None and left <= 0):
            self._refused = "turns" if out_of_turns else "tokens"
            self._last_results = last_results(request.messages)
            raise ApiError("invalid", f"this rollout has used all of its {self._refused}")
        return request if left is None else replace(request, max_tokens=min(request.max_tokens or left, left))

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run `work` as a task that is guarded, and that `close` cancels."""

        def finish(task: asyncio.Task[T]) -> None:
            work.close()  # In case it was cancelled before it began.
            self._waits.remove(task)
            self.last_used = time.monotonic()

        task = asyncio.create_task(self._guarded(work))
        self._waits.add(task)
        task.add_done_callback(finish)
        return task

    async def _guarded(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work` under the reply's time limit. A failure is recorded as the fault, and raised as `ApiError`."""
        fault: Fault | AttemptFailed
        try:
            with self._waiting.counting():
                async with asyncio.timeout(self._reply_timeout_s):
                    return await work
        except ApiError:
            raise
        except TimeoutError:
            fault = Fault("engine", f"no reply within proxy.reply_timeout_s={self._reply_timeout_s}")
        except (Fault, AttemptFailed) as error:
            fault = error
        except Exception as error:
            fault = await self._blame(error)
        if isinstance(fault, AttemptFailed) and not self.tree.calls:  # The agent has done nothing yet.
            fault = Fault(fault.boundary, fault.detail)
        log.debug("Session %x failed: %s", self.tree.id, fault)
        if self._limits is not None:
            self._fault = self._fault or fault
        raise ApiError("invalid" if isinstance(fault, AttemptFailed) else "server", str(fault))

    async def _blame(self, error: Exception) -> Fault | AttemptFailed:
        """Decide who caused an unforeseen error.

        It is the attempt's own if a harmless request is answered.
        """
        control = ChatRequest([Message("user", "Hello")], max_tokens=1)
        try:
            async with asyncio.timeout(CONTROL_TIMEOUT_S):
                pending = await self._backend.accept(CallTree(), control, self._seed)
                await pending.reply()
        except Exception:
            return Fault("proxy", f"{type(error).__name__}: {error}")
        return AttemptFailed("renderer", "".join(traceback.format_exception(error, limit=-3)))
