"""A session that calls the rollout worker's turn hook between the main agent's turns.

Dynamic tasks use the hook to fire events, and GiGPO uses it to record anchor states. The session hands the worker a
`TurnEnd`, and waits for its `TurnResponse`. Here the user has one more wish once the agent thinks that it is done:

    harness          session                                       turn hook
    request 1  -->   samples a tool call, and delivers it
    request 2  -->   TurnEnd(1, None)                         -->  says nothing
                     samples "Done.", and withholds it
                     TurnEnd(2, "Done.")                      -->  says "Sort it too."
                     injects both, and samples again
               <--   delivers the new reply, a tool call

The harness never sees "Done.", which would have ended its work. A harness that ends in another way is started anew by
the worker, and `resume` gives it its past.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace

from clawtree.core.records.messages import Message
from clawtree.core.turn_hooks import TurnEnd, TurnResponse
from clawtree.proxy.backends.replay import ReplayBackend
from clawtree.proxy.chat import ApiError, ChatReply, ChatRequest
from clawtree.proxy.sessions.injected_messages import InjectedMessages
from clawtree.proxy.sessions.labels import Caller, acts_as
from clawtree.proxy.sessions.session import AcceptedCall, Backend, Capture, Limits, Session

LONG_POLL_S = 60
_NO_RESULT = "(no output)"

log = logging.getLogger(__name__)


class HookedSession(Session):
    """A `Session` whose main agent's turns pass through the turn hook. Other callers are not held up."""

    def __init__(self, backend: Backend, seed: int, limits: Limits, reply_timeout_s: float) -> None:
        super().__init__(backend, seed, limits, reply_timeout_s)
        self._injected = InjectedMessages(self.tree)
        self._main: Caller | None = None
        self._turn = 0
        self._anchor = ""
        self._conversation: list[Message] = []
        """The main agent's conversation, as the model knows it."""
        self._last_turn_end = 0, True
        """The turn of the last `TurnEnd`, and whether the agent had stopped."""
        self._hook_lock = asyncio.Lock()
        self._turn_ends = asyncio.Queue[TurnEnd | None]()
        self._responses = asyncio.Queue[TurnResponse]()

    async def answer_turn_end(self, response: TurnResponse | None) -> TurnEnd | None:
        """Take the answer to the last `TurnEnd`, and wait up to `LONG_POLL_S` for the next."""
        if response:
            self._responses.put_nowait(response)
        with suppress(TimeoutError):
            return await asyncio.wait_for(self._turn_ends.get(), LONG_POLL_S)
        return None

    async def resume(self) -> bool:
        """Return whether the user has more to say to a harness that has ended, for which it must start again."""
        if self._fault or self._refused or not self._conversation:
            return False
        last = self._conversation[-1]
        hook_call = self._start(self._call_hook(last.content))
        await asyncio.wait([hook_call])
        if hook_call.cancelled() or hook_call.exception():
            return False
        user_message = hook_call.result()
        if not user_message:
            return False
        results = [Message("tool", _NO_RESULT, tool_call_id=call.id) for call in last.tool_calls]
        self._injected.restart([*self._conversation, *results], user_message)
        self._by_request.clear()  # Its first request is no retry.
        return True

    def close(self) -> Capture:
        self._turn_ends.put_nowait(None)
        return replace(super().close(), turns=self._turn)

    async def _begin(self, request: ChatRequest, caller: Caller) -> AcceptedCall:
        if not caller.stated and (self._main is None or (caller.tools and not self._main.tools)):
            # Any calls so far were side jobs.
            self._main = caller
            self._turn = 0
            self._last_turn_end = (0, True)
        if not self._is_main(caller):
            messages = self._injected.inject(request.messages, main=False)
            return await super()._begin(replace(request, messages=messages), caller)
        continues = caller.tools or any(message.role == "assistant" for message in request.messages)
        if continues and (user_message := await self._start(self._call_hook(None))):
            self._injected.add(user_message)
        first, model_messages = await self._sample(request, caller)
        return AcceptedCall(
            first.prompt_tokens, caller, self._start(self._reply_for_harness(request, first, model_messages))
        )

    async def _sample(self, request: ChatRequest, caller: Caller) -> tuple[AcceptedCall, list[Message]]:
        """Begin a call of the main agent. Return it, with the messages that the model gets."""
        messages = self._injected.inject(request.messages, main=True)
        return await super()._begin(replace(request, messages=messages), caller), messages

    async def _reply_for_harness(
        self, request: ChatRequest, accepted: AcceptedCall, model_messages: list[Message]
    ) -> ChatReply:
        """Sample until a reply acts, or the user has nothing to say to it, and return that reply."""
        while True:
            reply = await accepted.reply
            if not self._is_main(accepted.caller):
                return reply
            for each in (reply, *reply.others):
                self.tree.calls[each.call].anchor = self._anchor
            self._turn += 1
            self._conversation = [*model_messages, reply.message]
            # Without tools, only the harness knows whether a text is a command.
            stops = request.tools and reply.finish == "stop"
            user_message = await self._call_hook(reply.message.content) if stops else None
            if not user_message:
                break
            self._injected.add(user_message, withheld=[reply.message])
            try:
                following, model_messages = await self._sample(request, accepted.caller)
            except ApiError:
                if self._fault:
                    raise
                self._injected.withdraw()  # The rollout is at a limit.
                break
            accepted.deliveries += 1
            self._accepted.insert(0, accepted)  # The last place is for the call that the harness may retry.
            accepted = following
        self._injected.record_reply(request.messages, reply.call)
        return reply

    async def _call_hook(self, final_reply: str | None) -> Message | None:
        """Tell the turn hook of this turn's end, at most once, and return what the user says to it.

        `final_reply` is the reply with which the agent would stop, or `None` if it goes on working.
        """
        async with self._hook_lock:
            turn_end = (self._turn, final_reply is not None)
            if turn_end <= self._last_turn_end:
                return None
            self._last_turn_end = turn_end
            self._turn_ends.put_nowait(TurnEnd(self._turn, final_reply))
            response = await self._responses.get()
        log.debug("Turn hook after turn %d: the user %s", self._turn, "speaks" if response.say else "is silent")
        self._anchor = response.anchor
        if response.script:
            self._backend = ReplayBackend(response.script)
        return Message("user", response.say) if response.say else None

    def _is_main(self, caller: Caller) -> bool:
        main = self._main
        return (
            not caller.stated and main is not None and bool(caller.tools) == bool(main.tools) and acts_as(caller, main)
        )
