"""The back end for evaluation against any OpenAI-compatible server. It records messages, and no tokens."""

import logging
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from clawtree.core.chat.client import KEY_VARIABLE as KEY_VARIABLE
from clawtree.core.chat.client import ChatClient, Endpoint
from clawtree.core.chat.completion import Completion, Json
from clawtree.core.chat.control import with_control
from clawtree.core.chat.errors import Overflow, Refused
from clawtree.core.errors import AttemptFailed, Fault
from clawtree.core.records.rollout import Call
from clawtree.proxy.backends.endpoint_extras import ProviderFields
from clawtree.proxy.backends.endpoint_reply import read_replies, refused_field
from clawtree.proxy.backends.endpoint_request import CONTINUATION, encode_messages, encode_request
from clawtree.proxy.chat import Answered, ApiError, ChatReply, ChatRequest, ContextOverflow, Pending, estimate_tokens
from clawtree.proxy.sessions.call_tree import CallTree
from clawtree.proxy.settings import SamplingSettings

_HARMLESS = [{"role": "user", "content": "Reply with the word yes."}]
_PROBE_TOKENS = 64

log = logging.getLogger(__name__)


class EndpointBackend:
    """Forwards each call to an outside Chat Completions server, and checks that the reply honours the request."""

    def __init__(self, endpoint: Endpoint, model: str, sampling: SamplingSettings, context: int) -> None:
        self._client = ChatClient(endpoint, "engine")
        self._model = model
        self._sampling = sampling
        self._context = context
        self._connection: AsyncExitStack | None = None
        self._extras: WeakKeyDictionary[CallTree, ProviderFields] = WeakKeyDictionary()
        self._continues: bool | None = None
        self._refused_fields: set[str] = set()

    def count_tokens(self, tree: CallTree, request: ChatRequest) -> int:
        return estimate_tokens(request)

    async def accept(self, tree: CallTree, request: ChatRequest, seed: int) -> Pending:
        """Make the whole call, since only the server can say whether the prompt fits."""
        await self._connect()
        messages = encode_messages(request.messages)
        self._extras.setdefault(tree, ProviderFields()).restore(tree, request.messages, messages)
        body = encode_request(request, messages, self._sampling)
        if tree.calls:
            completion = await self._complete_or_blame(request, body)
        else:  # The agent has not acted yet, so no failure is its doing.
            completion = await self._complete(request, body)
        first, *others = self._record(tree, request, completion)
        return Answered(replace(first, others=others))

    async def close(self) -> None:
        if self._connection:
            await self._connection.aclose()
        self._connection = None

    async def _connect(self) -> None:
        if self._connection is None:
            self._connection = AsyncExitStack()
            await self._connection.enter_async_context(self._client.connected())

    async def _complete_or_blame(self, request: ChatRequest, body: Json) -> Completion:
        """Complete the request. If it fails, a harmless control decides whether the agent is to blame."""
        control = partial(self._probe, {"messages": _HARMLESS}, retry=False)
        try:
            return await with_control(partial(self._complete, request, body), control)
        except AttemptFailed as failure:
            raise AttemptFailed("endpoint", failure.detail) from None

    async def _complete(self, request: ChatRequest, body: Json) -> Completion:
        try:
            if request.prefill:
                await self._require_continuation()
            completion = await self._client.complete({"model": self._model, **body})
        except Overflow:
            raise ContextOverflow(max(estimate_tokens(request), self._context), self._context - 1) from None
        except Fault as fault:
            if isinstance(fault, Refused) and (name := refused_field(body, fault.detail)):
                raise self._refusal(name, fault) from None
            raise type(fault)(fault.boundary, f"the endpoint failed: {fault.detail}") from None
        if any(choice.filtered for choice in completion.choices):
            raise Refused("engine", "the endpoint's content filter stopped the reply")
        return completion

    def _refusal(self, name: str, fault: Fault) -> ApiError:
        """Word the 400 for a field. The log has it too, since a harness may not show it."""
        message = f"the endpoint refuses `{name}`: {fault.detail}"
        if name not in self._refused_fields:
            self._refused_fields.add(name)
            log.warning("A request got a 400, as %s", message)
        return ApiError("invalid", message)

    async def _probe(self, body: Json, retry: bool = True) -> Completion:
        return await self._client.complete({"model": self._model, "max_tokens": _PROBE_TOKENS, **body}, retry=retry)

    async def _require_continuation(self) -> None:
        """Refuse a prefill unless the server continues one, which two short requests show once.

        A server that ignores the fields for a prefill opens a new turn, and counts as many tokens as without.
        """
        if self._continues is None:
            body = {"messages": [*_HARMLESS, {"role": "assistant", "content": "The word is"}]}
            try:
                continued = await self._probe(body | CONTINUATION)
                closed = await self._probe(body)
                self._continues = continued.prompt_tokens < closed.prompt_tokens
            except Refused:
                self._continues = False
        log.debug("The endpoint continues a prefill: %s", self._continues)
        if not self._continues:
            raise ApiError("invalid", "the endpoint does not continue a prefill; end `messages` with the user's")

    def _record(self, tree: CallTree, request: ChatRequest, completion: Completion) -> list[ChatReply]:
        """Add each of the completion's replies to the tree."""
        replies = read_replies(request, completion)
        history = tree.match(request.messages, request.tools)
        share, rest = divmod(completion.reply_tokens, len(replies))  # The server counts all replies together.
        recorded = []
        for number, reply in enumerate(replies):
            tokens = share + 1 if number < rest else share
            call = Call(finish=reply.finish, prompt_tokens=completion.prompt_tokens, reply_tokens=tokens)
            index = tree.record(history, call, replace(reply.message, content=request.prefill + reply.message.content))
            self._extras[tree].keep(index, reply.choice)
            recorded.append(
                ChatReply(index, reply.message, reply.finish, call.prompt_tokens, tokens, reply.stop, reply.logprobs)
            )
        return recorded
