"""The call tree: one rollout's model calls, and the recognition of their replies when a harness echoes them.

A chat API is stateless, so each request repeats the whole conversation as text. Tokenising that text again would not
give the tokens that were sampled. The tree finds the earlier replies in a request, so that their stored tokens are
used.

Take three requests, where S is the system prompt, U the task, A a reply, T a tool result and C a summary:

    call  request      reply  `match` finds                  prompt
    0     S U          A0     nothing                        render(S U)
    1     S U A0 T0    A1     continues=0, resume_at=3       call 0's tokens + A0's tokens + render(T0)
    2     S C A1 T1    A2     continues=None, echoes={2: 1}  render(S C) + A1's tokens + render(T1)

Call 1 continues call 0, and stores only the tokens of T0 and A1. Before call 2 the harness compacted its history, so
that call starts a branch. Its prompt still holds A1 as it was sampled, and it stores only what follows the prefix that
it shares with an earlier call, here S. The stored `Call.parent` names the call that it shares tokens with, whether or
not it continues that call.

Harnesses rewrite the replies that they echo. So a reply is recognised by its tool-call ids first, which are short and
alphanumeric, and otherwise by its text, ignoring white space, reasoning and the spelling of JSON.
"""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

import orjson
import xxhash

from clawtree.core.records.image_layout import rotary_positions, shared_prefix
from clawtree.core.records.messages import Message, Tool
from clawtree.core.records.rollout import Call, call_media, call_tokens
from clawtree.core.records.tokens import ints
from clawtree.proxy.arguments import arguments_of
from clawtree.proxy.digests import message_digest, summarise_tools
from clawtree.proxy.rendering.images import Prompt, by_hash

MAX_NORMALISED = 10_000
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9]")


@dataclass(frozen=True)
class Opening:
    """How a request asks its reply to begin."""

    thinking: bool | None = None
    prefill: str = ""


@dataclass(frozen=True)
class History:
    """How a request's messages relate to the calls so far."""

    key: bytes
    """A digest of the tools and of all messages."""
    continues: int | None
    """The call that the request continues, if it repeats that call's messages and reply."""
    resume_at: int
    """The messages before this index are exactly those of call `continues`, then its reply."""
    echoes: dict[int, int]
    """The call that sampled each later message that is a reply, by index. History was rewritten before these."""
    new: list[tuple[Message, bytes]]
    """The messages that no earlier call brought, each with its digest."""
    matches: dict[tuple[bytes, bytes], int | None]
    """The call that each assistant message was matched to, by its history and text. Later requests must agree."""
    opening: Opening = Opening()


@dataclass(frozen=True)
class SharedPrefix:
    """The earlier call that a prompt is stored against, and how many of its tokens the prompt begins with."""

    call: int | None = None
    shared: int = 0

    @property
    def experts_from(self) -> int:
        """The first token whose routed experts no earlier call is sure to hold: none has those of its own last."""
        return max(self.shared - 1, 0)


@dataclass(frozen=True)
class CallPlace:
    """What a tree knows of a call beside its record. With it, another tree can `restore` the call."""

    key: bytes = b""
    """The `History.key` of its request, which is the same in every process."""
    opening: Opening = Opening()
    continues: int | None = None
    retokenized: bool = False


class CallTree:
    """The calls of one rollout. `match` places a request among them, and `record` adds it once it has its reply."""

    def __init__(self) -> None:
        self.id = secrets.randbits(63)
        self.calls: list[Call] = []
        self.images: dict[str, bytes] = {}
        self.openings: list[Opening] = []
        self.continues: list[int | None] = []
        """The earlier call whose conversation each call continues."""
        self.echoed_in_branch: set[int] = set()
        """The calls whose replies came back in a rewritten history."""
        self.retokenized: set[int] = set()
        """The calls whose tokens must not come back in a prompt, so that their echoes are rendered like any text."""
        self._by_id: dict[str, int] = {}
        self._by_text: dict[bytes, list[int]] = {}
        self._matches: dict[tuple[bytes, bytes], int | None] = {}
        self._histories: list[bytes] = []
        self._seen: set[bytes] = set()
        self._normalised: dict[bytes, bytes] = {}

    def match(self, messages: Sequence[Message], tools: Sequence[Tool], preamble: bool | None = None) -> History:
        """Find the earlier replies among a request's messages, and the call that the request continues.

        `preamble` is the choice of thinking, where the template writes it at the top. Changing it starts a branch.
        """
        key = summarise_tools(tools).digest
        if preamble is not None:
            key = _digest(key, preamble)
        continues = None
        resume_at = 0
        echoes: dict[int, int] = {}
        matches: dict[tuple[bytes, bytes], int | None] = {}
        new: list[tuple[Message, bytes]] = []
        previous = -1
        for index, message in enumerate(messages):
            digest = message_digest(message)
            call = None
            if message.role == "assistant" and index:
                identity = key, self._normalised_once(message, digest)
                call = self._recognise(message, identity, previous)
                matches[identity] = call
            if call is not None:
                new = [(earlier, known) for earlier, known in new if known not in self._seen]
            if call is None or call in self.retokenized:
                if call is None:
                    new.append((message, digest))
                key = xxhash.xxh3_128_digest(key + digest)
                continue
            if self._histories[call] == key:
                continues = call
                resume_at = index + 1
                echoes = {}
            else:
                echoes[index] = call
            key = xxhash.xxh3_128_digest(b"%b%d" % (key, call))
            previous = call
        return History(key, continues, resume_at, echoes, new, matches)

    def shared_prefix_of(self, history: History, prompt: Prompt) -> SharedPrefix:
        """Find the call that a prompt continues, or else one with which it likely shares most.

        A rewritten history resembles that of the last reply which it echoes. Any other may share a preamble with
        the latest call.
        """
        base = SharedPrefix()
        if history.continues is not None:
            base = SharedPrefix(history.continues, self.calls[history.continues].length)
        candidates = list(history.echoes.values())[-1:]
        if history.continues is None and self.calls:
            candidates.insert(0, len(self.calls) - 1)
        for call in dict.fromkeys(candidates):
            earlier = self.context(call)
            shared = shared_prefix(prompt.tokens, prompt.media, earlier.tokens, earlier.media)
            if shared > base.shared:
                base = SharedPrefix(call, shared)
        return base

    def record(
        self,
        history: History,
        call: Call,
        reply: Message,
        prompt: Prompt | None = None,
        base: SharedPrefix | None = None,
    ) -> int:
        """Add a call, give its tool calls their ids, and return its index.

        `base` is the prompt's from before it was sampled, where its routed experts begin. A call that has finished
        since then takes its place only by sharing more.
        """
        index = len(self.calls)
        prompt = prompt or Prompt()
        base = base or SharedPrefix()
        best = max(self.shared_prefix_of(history, prompt), base, key=lambda each: each.shared)
        shared = best.shared
        experts = call.experts[best.experts_from - base.experts_from :]
        said = replace(reply, content=history.opening.prefill + reply.content)  # It shares the reply's tool calls.
        messages = [*(by_hash(message, self.images) for message, _ in history.new), said]
        self._seen.update(digest for _, digest in history.new)
        added = prompt.tokens[shared:]
        media = [each for each in prompt.media if each.start >= shared]
        call = replace(
            call, messages=messages, parent=best.call, shared=shared, added=added, media=media, experts=experts
        )
        if any(each.columns for each in prompt.media):
            call.positions = [ints(axis) for axis in rotary_positions(prompt.media, shared, call.length).tolist()]
        self.calls.append(call)
        self.openings.append(history.opening)
        self.continues.append(history.continues)
        self.images |= prompt.images
        self.echoed_in_branch.update(history.echoes.values())
        self._histories.append(history.key)
        for tool_call in reply.tool_calls:
            if not tool_call.id or _plain_id(tool_call.id) in self._by_id:  # Some endpoints count from 0 in each reply.
                tool_call.id = f"call{secrets.token_hex(6)}"
            self._by_id[_plain_id(tool_call.id)] = index
        text = _normalised(said)
        self._by_text.setdefault(text, []).append(index)
        self._matches |= history.matches | {(history.key, text): index}
        return index

    def place_of(self, call: int) -> CallPlace:
        return CallPlace(self._histories[call], self.openings[call], self.continues[call], call in self.retokenized)

    def restore(self, history: History, call: Call, place: CallPlace) -> int:
        """Add a call of an earlier attempt unchanged, as the answer to the request of `history`. Return its index.

        It keeps its own request's key. So a later request continues it only by repeating that one exactly, and
        otherwise starts a branch, whose prompt has the present text around the sampled replies.
        """
        index = len(self.calls)
        self._seen.update(digest for _, digest in history.new)
        self.calls.append(call)
        self.openings.append(place.opening)
        self.continues.append(place.continues)
        self._histories.append(place.key)
        if place.continues is None:  # Otherwise only a changed clock makes it look like a branch.
            self.echoed_in_branch.update(history.echoes.values())
        if place.retokenized:
            self.retokenized.add(index)
        reply = call.messages[-1]
        self._by_id |= {_plain_id(tool_call.id): index for tool_call in reply.tool_calls}
        text = _normalised(reply)
        self._by_text.setdefault(text, []).append(index)
        self._matches |= history.matches | {(history.key, text): index, (place.key, text): index}
        return index

    def context(self, call: int | None) -> Prompt:
        """Return a call's whole prompt, followed by its reply."""
        if call is None:
            return Prompt()
        media = call_media(self.calls, call) if self.images else []
        return Prompt(call_tokens(self.calls, call), media, {each.hash: self.images[each.hash] for each in media})

    def may_echo(self, message: Message, call: int) -> bool:
        """Return whether a message reads as that call's reply."""
        if message.role != "assistant":
            return False
        named = {self._by_id.get(_plain_id(tool_call.id)) for tool_call in message.tool_calls} - {None}
        return call in (named or self._by_text.get(_normalised(message), []))

    def _normalised_once(self, message: Message, digest: bytes) -> bytes:
        """Return `_normalised(message)`, which is remembered, since every later request repeats the message."""
        if digest not in self._normalised:
            if len(self._normalised) > MAX_NORMALISED:
                self._normalised.clear()
            self._normalised[digest] = _normalised(message)
        return self._normalised[digest]

    def _recognise(self, message: Message, identity: tuple[bytes, bytes], previous: int) -> int | None:
        """Return the call that sampled this message, if any. `previous` is the call of the last reply before it."""
        for tool_call in message.tool_calls:
            if (call := self._by_id.get(_plain_id(tool_call.id))) is not None:
                return call
        if identity in self._matches:
            return self._matches[identity]
        alike = self._by_text.get(identity[1], [])  # Replies that read the same are taken in their order.
        return next((call for call in alike if call > previous), alike[-1] if alike else None)


def _digest(previous: bytes, value: object) -> bytes:
    return xxhash.xxh3_128_digest(previous + orjson.dumps(value, option=orjson.OPT_SORT_KEYS))


def _plain_id(tool_call_id: str) -> str:
    is_plain = tool_call_id.isascii() and tool_call_id.isalnum()
    return tool_call_id if is_plain else _NOT_PLAIN.sub("", tool_call_id)


def _normalised(message: Message) -> bytes:
    """Digest a reply without what harnesses change: white space, reasoning, and the spelling of JSON."""
    calls = [[call.name.lower(), arguments_of(call.arguments)] for call in message.tool_calls]
    return _digest(b"", ["".join(message.content.split()), calls])
