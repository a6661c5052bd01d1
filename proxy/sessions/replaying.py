"""The back end that answers a harness's first calls from the record of an earlier attempt.

The harness has started again in a fresh sandbox, so it runs each recorded command again and rebuilds its own state:

    request  the record has  compared                 the harness gets
    S U      S U -> A0       request and workspace    A0, with the ids of its tool calls
    .. T0    T0 -> A1        request and workspace    A1
    .. T1'   T1 -> A2        T1' is another result    a new sample. This is a mismatch, and A2 is dropped

A replayed call joins the tree unchanged, so its tokens are still those that the engine saw. A new call's prompt is
built from the present request, so the model is shown only what the present sandbox said. Calls are replayed in their
recorded order, and a subagent that comes early waits for its turn.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from clawtree.core.records.messages import Message
from clawtree.proxy.chat import Answered, ChatReply, ChatRequest, Pending
from clawtree.proxy.grammars.grammar import with_schema_shown
from clawtree.proxy.rendering.images import by_hash
from clawtree.proxy.sessions.call_tree import CallTree
from clawtree.proxy.sessions.comparison import changed_values, difference, quoted_value
from clawtree.proxy.sessions.saved_calls import SavedCall, shape_of

if TYPE_CHECKING:
    from clawtree.proxy.sessions.session import Backend

ORDER_WAIT_S = 30
"""How long a request waits for the call that the record has before it."""
LONG_POLL_S = 60

log = logging.getLogger(__name__)


class ReplayingBackend:
    """Answers from `record` for as long as the requests and the workspace agree with it, and then from `live`."""

    def __init__(self, live: "Backend", record: Sequence[SavedCall]) -> None:
        self.replayed = 0
        self.mismatch = ""
        """Why the replay ended before the record did."""
        self._live = live
        self._record = list(record)
        self._call_ids = {tool_call.id for saved in record for tool_call in saved.call.messages[-1].tool_calls}
        self._outdated: set[str] = set()
        """The times and ids of the record that have changed."""
        self._advanced = asyncio.Condition()
        self._digests_wanted = asyncio.Queue[bool]()
        self._digests = asyncio.Queue[str]()

    @property
    def is_replaying(self) -> bool:
        return self.replayed < len(self._record)

    def count_tokens(self, tree: CallTree, request: ChatRequest) -> int:
        return self._live.count_tokens(tree, request)

    async def accept(self, tree: CallTree, request: ChatRequest, seed: int) -> Pending:
        """Replay the request, or hand it on. One that `live` refuses ends no replay: no refusal is recorded."""
        outcome = await self._replay(tree, request)
        if isinstance(outcome, ChatReply):
            return Answered(outcome)
        pending = await self._live.accept(tree, request, seed)
        if self.is_replaying:
            self.mismatch = f"call {self.replayed + 1}: {outcome}"
            log.debug("Session %x goes on live at %s", tree.id, self.mismatch)
            self.stop()
            async with self._advanced:
                self._advanced.notify_all()
        return pending

    async def exchange_digest(self, digest: str | None) -> bool | None:
        """Take the workspace's digest, if one was wanted. Return whether another is, or `None` for now."""
        if digest is not None:
            self._digests.put_nowait(digest)
        with suppress(TimeoutError):
            return await asyncio.wait_for(self._digests_wanted.get(), LONG_POLL_S)
        return None

    def stop(self) -> None:
        """Drop what is left of the record. A digest that was asked for before still comes."""
        self._record = []
        self._digests_wanted.put_nowait(False)

    async def _replay(self, tree: CallTree, request: ChatRequest) -> ChatReply | str:
        """Return the recorded reply to a request, or the reason why there is none."""
        if request.n > 1 or request.top_logprobs is not None:
            return "it asks for several replies or for log-probabilities, which the record does not give"
        async with self._advanced:
            while self.is_replaying and len(tree.calls) == self.replayed:
                saved, *later = self._record[self.replayed :]
                # A call with tokens was recorded with the answer's schema in its system message.
                shown = with_schema_shown(request) if saved.call.length else request
                history = tree.match(shown.messages, shown.tools)
                present = [by_hash(message, {}) for message, _ in history.new]
                if reason := self._difference(saved, request, present):
                    is_early = any(not self._difference(each, request, present) for each in later)
                    if is_early and await self._next_call():
                        continue
                    return reason
                if reason := await self._objection(saved, request, present):
                    return reason
                if not self.is_replaying or len(tree.calls) != self.replayed:
                    break
                tree.images |= saved.images
                index = tree.restore(history, saved.call, saved.place)
                self.replayed += 1
                self._advanced.notify_all()
                if not self.is_replaying:
                    self.stop()
                return _reply_of(saved, index, request)
        return "another request came first"

    async def _next_call(self) -> bool:
        """Wait until another request has been replayed or has ended the replay. Return whether one has."""
        with suppress(TimeoutError):
            async with asyncio.timeout(ORDER_WAIT_S):
                return await self._advanced.wait()
        return False

    def _difference(self, saved: SavedCall, request: ChatRequest, present: Sequence[Message]) -> str:
        if reason := difference(saved.call.messages[:-1], present, self._call_ids):
            return reason
        if saved.shape not in (None, shape_of(request)):
            return "it has other tools or another history"
        return ""

    async def _objection(self, saved: SavedCall, request: ChatRequest, present: Sequence[Message]) -> str:
        """Return why the reply to a request that counts as the recorded one must still not be given again, or ""."""
        call = saved.call
        reply = call.messages[-1]
        if saved.index not in (None, self.replayed):
            return "the record has it in another step of the task"
        if not reply.content.startswith(request.prefill) or len(call.reply) > (request.max_tokens or len(call.reply)):
            return "the recorded reply does not fit its prefill or its token limit"
        self._outdated |= changed_values(call.messages[:-1], present)
        if value := quoted_value(reply, self._outdated):
            return f"the recorded reply quotes {value!r}, which has changed"
        if call.workspace:
            self._digests_wanted.put_nowait(True)
            if await self._digests.get() != call.workspace:
                return "the workspace's files differ from the record"
        return ""


def _reply_of(saved: SavedCall, index: int, request: ChatRequest) -> ChatReply:
    """Return a recorded reply with its token counts, by which a harness decides when to compact."""
    call = saved.call
    said = call.messages[-1]
    message = replace(said, content=said.content.removeprefix(request.prefill))
    return ChatReply(index, message, call.finish, call.prompt_tokens, call.reply_tokens)
