"""A session that waits for the rollout worker between the main agent's turns, for a dynamic task or for anchors.

A reply that would end the agent's work is kept from the harness if the user has more to say, and the model is asked
again. A harness that ends in another way is started anew by the worker, and `resume` gives it its past.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace

from clawtree.core.records.messages import Message
from clawtree.core.turn_hooks import TurnEnd, TurnResponse
from clawtree.proxy.backends.replay import ReplayBackend
from clawtree.proxy.chat import ApiError, ChatReply, ChatRequest
from clawtree.proxy.sessions.injected_messages import InjectedMessages
from clawtree.proxy.sessions.labels import Caller, acts_as
from clawtree.proxy.sessions.session import Backend, Capture, Limits, Session, Turn

LONG_POLL_S = 60
_NO_RESULT = "(no output)"


class HookedSession(Session):
    def __init__(self, backend: Backend, seed: int, limits: Limits, reply_timeout_s: float) -> None:
        super().__init__(backend, seed, limits, reply_timeout_s)
        self._asides = InjectedMessages(self.tree)
        self._main: Caller | None = None
        self._turn = 0
        self._anchor = ""
        self._conversation: list[Message] = []
        """The main agent's, as the model knows it."""
        self._consulted = 0, True
        """The last boundary's turn, and whether the agent had stopped."""
        self._consulting = asyncio.Lock()
        self._boundaries = asyncio.Queue[TurnEnd | None]()
        self._directions = asyncio.Queue[TurnResponse]()

    async def direct(self, direction: TurnResponse | None) -> TurnEnd | None:
        """Take the answer to the last boundary, and wait a while for the next."""
        if direction:
            self._directions.put_nowait(direction)
        with suppress(TimeoutError):
            return await asyncio.wait_for(self._boundaries.get(), LONG_POLL_S)
        return None

    async def resume(self) -> bool:
        """Once the harness has ended: whether the user has more to say, for which it must start again."""
        if self._fault or self._refused or not self._conversation:
            return False
        last = self._conversation[-1]
        await asyncio.wait([consulting := self._start(self._consult(last.content))])
        if consulting.cancelled() or consulting.exception() or not (said := consulting.result()):
            return False
        results = [Message("tool", _NO_RESULT, tool_call_id=call.id) for call in last.tool_calls]
        self._asides.restart([*self._conversation, *results], said)
        self._by_request.clear()  # Its first request is no retry.
        return True

    def close(self) -> Capture:
        self._boundaries.put_nowait(None)
        return replace(super().close(), turns=self._turn)

    async def _begin(self, request: ChatRequest, caller: Caller) -> Turn:
        if not caller.stated and (self._main is None or (caller.tools and not self._main.tools)):
            self._main, self._turn, self._consulted = caller, 0, (0, True)  # Any calls so far were side jobs.
        if not self._is_main(caller):
            woven = self._asides.weave(request.messages, main=False)
            return await super()._begin(replace(request, messages=woven), caller)
        goes_on = caller.tools or any(message.role == "assistant" for message in request.messages)
        if goes_on and (said := await self._start(self._consult(None))):
            self._asides.add(said)
        first, asked = await self._sample(request, caller)
        return Turn(first.prompt_tokens, caller, self._start(self._see_out(request, first, asked)))

    async def _sample(self, request: ChatRequest, caller: Caller) -> tuple[Turn, list[Message]]:
        woven = self._asides.weave(request.messages, main=True)
        return await super()._begin(replace(request, messages=woven), caller), woven

    async def _see_out(self, request: ChatRequest, turn: Turn, asked: list[Message]) -> ChatReply:
        """The reply for the harness: the first that acts, or to which the user has nothing to say."""
        while True:
            reply = await turn.reply
            if not self._is_main(turn.caller):
                return reply
            for each in (reply, *reply.others):
                self.tree.calls[each.call].anchor = self._anchor
            self._turn, self._conversation = self._turn + 1, [*asked, reply.message]
            # Without tools, only the harness knows whether a text is a command.
            stops = request.tools and reply.finish == "stop"
            if not (stops and (said := await self._consult(reply.message.content))):
                break
            self._asides.add(said, held=[reply.message])
            try:
                following, asked = await self._sample(request, turn.caller)
            except ApiError:
                if self._fault:
                    raise
                self._asides.withdraw()  # The rollout is at a limit.
                break
            turn.deliveries += 1
            self._turns.insert(0, turn)  # The last place is for the turn that the harness may retry.
            turn = following
        self._asides.answered(request.messages, reply.call)
        return reply

    async def _consult(self, last_words: str | None) -> Message | None:
        async with self._consulting:
            if (boundary := (self._turn, last_words is not None)) <= self._consulted:
                return None
            self._consulted = boundary
            self._boundaries.put_nowait(TurnEnd(self._turn, last_words))
            direction = await self._directions.get()
        self._anchor = direction.anchor
        if direction.script:
            self._backend = ReplayBackend(direction.script)
        return Message("user", direction.say) if direction.say else None

    def _is_main(self, caller: Caller) -> bool:
        main = self._main
        return (
            not caller.stated and main is not None and bool(caller.tools) == bool(main.tools) and acts_as(caller, main)
        )
