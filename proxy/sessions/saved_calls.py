"""Saved calls: a running rollout's calls in the form in which they outlive their replica, and can be replayed."""

from dataclasses import dataclass, field
from typing import NamedTuple

import orjson
import xxhash

from clawtree.core.records.rollout import Call
from clawtree.core.storage.packing import call_from, pack, unpack
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.sessions.call_tree import CallPlace, CallTree, Opening


@dataclass(frozen=True)
class SavedCall:
    """One call, with all that a session needs to give its reply again."""

    call: Call
    place: CallPlace
    images: dict[str, bytes] = field(default_factory=dict)
    """The images that no earlier call of the session had, by hash."""
    index: int | None = None
    """The call's index in its session, to which `call.parent` and `place` refer. `None` if they refer to none."""
    shape: int | None = None
    """The `shape_of` its request, if that is known."""


class PackedCall(NamedTuple):
    """A `SavedCall` as bytes, which only a proxy replica reads."""

    data: bytes
    oldest: int | None = None
    newest: int | None = None
    """The first and the last policy version that sampled it. A call without sampled token ids has neither."""


@dataclass(frozen=True)
class Progress:
    """A session's answer to its worker's poll: the calls from index `start` on."""

    start: int
    calls: list[PackedCall]
    waits_for: int | None = None
    """The index of the call whose reply the agent is waiting for. Its workspace is then at rest."""


def pack_call(saved: SavedCall) -> PackedCall:
    versions = saved.call.versions
    return PackedCall(pack(saved), min(versions, default=None), max(versions, default=None))


def unpack_call(data: bytes) -> SavedCall:
    fields = unpack(data)
    place = CallPlace(**fields["place"] | {"opening": Opening(**fields["place"]["opening"])})
    return SavedCall(**fields | {"call": call_from(fields["call"]), "place": place})


def shape_of(request: ChatRequest) -> int:
    """Digest what a call's new messages do not show: the tools' names, the history's length, and its last reply."""
    last_reply = next((message for message in reversed(request.messages) if message.role == "assistant"), None)
    said = last_reply and [last_reply.content, [call.arguments for call in last_reply.tool_calls]]
    tools = sorted(tool.name for tool in request.tools)
    return xxhash.xxh3_64_intdigest(orjson.dumps([tools, len(request.messages), said]))


class CallPacker:
    """The packer of one session's calls. It packs when the worker polls, and not while a reply waits."""

    def __init__(self, tree: CallTree) -> None:
        self._tree = tree
        self._answered = 0
        self._shapes: dict[int, int] = {}
        self._first_use: dict[str, int] = {}
        """The index of the call that carries each image."""

    def note(self, index: int, request: ChatRequest) -> None:
        """Note that the call `index` is complete, as the answer to `request`."""
        self._shapes[index] = shape_of(request)
        self._answered = max(self._answered, index + 1)

    def pack_from(self, start: int) -> list[PackedCall]:
        """Return the complete calls from index `start` on. The worker has those before it."""
        return [pack_call(self._saved(index)) for index in range(start, self._answered)]

    def _saved(self, index: int) -> SavedCall:
        tree = self._tree
        images = {name: data for name, data in tree.images.items() if self._first_use.setdefault(name, index) == index}
        return SavedCall(tree.calls[index], tree.place_of(index), images, index, self._shapes.get(index))
