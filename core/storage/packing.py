"""Records as msgpack bytes, for the log and for the proxy's admin routes."""

import os
import threading
import zlib
from array import array
from dataclasses import is_dataclass
from typing import Any

import msgpack

from clawtree.core.devices import Action
from clawtree.core.records.file_changes import FileChange
from clawtree.core.records.messages import Message, Tool, ToolCall
from clawtree.core.records.outline import Outline, Place
from clawtree.core.records.rollout import Call, Changes, Media, Request, Rollout, Step
from clawtree.core.records.routed_experts import NO_EXPERTS, RoutedExperts
from clawtree.core.records.token_masks import TokenMasks
from clawtree.core.sandboxing import File

_ARRAY_TYPES = {1: "i", 2: "f"}
"""The arrays' extension types. Their bytes are stored as they are, since Ray runs only on little-endian machines."""
_ARRAY_CODES = {typecode: code for code, typecode in _ARRAY_TYPES.items()}
_SMALL_MAP = 0x8
"""The high bits of the one byte that begins a map of under 16 fields. A larger one begins with three."""
_MAX_KEPT_BYTES = 4 << 20
_packers = threading.local()
"""Each thread's packer. A new one would spend most of its time on page faults, as its memory grows."""


def pack(value: Any) -> bytes:
    """Encode a value. Dataclasses become maps, and token arrays become little-endian extension types."""
    packer = getattr(_packers, "packer", None) or msgpack.Packer(default=_packable, unicode_errors="replace")
    data = packer.pack(value)
    _packers.packer = packer if len(data) <= _MAX_KEPT_BYTES else None
    return data


def unpack(data: bytes | memoryview) -> Any:
    return msgpack.unpackb(data, ext_hook=_unpack_array)


def _packable(value: Any) -> Any:
    if isinstance(value, array) and value.typecode in _ARRAY_CODES:
        return msgpack.ExtType(_ARRAY_CODES[value.typecode], value.tobytes())
    if is_dataclass(value):
        return vars(value)
    if isinstance(value, RoutedExperts):
        return [len(value), value.tobytes()]
    raise TypeError(f"cannot store a {type(value).__name__}")


def _unpack_array(code: int, data: bytes) -> Any:
    return array(_ARRAY_TYPES[code], data)


def record_of(rollout: Rollout) -> bytes:
    """Encode a rollout for the log, without its workspace, its images and its routed experts."""
    calls: list[dict[str, Any]] = [vars(call) | {"experts": []} for call in rollout.calls]
    fields = vars(rollout) | {"calls": calls}
    del fields["workspace"], fields["images"]
    return pack(fields)


def is_record_of(record: bytes, rollout_id: str) -> bool:
    """Return whether a record is that of a rollout, without decoding it. Its first field is the id."""
    return record.startswith(pack("id") + pack(rollout_id), 1 if record[0] >> 4 == _SMALL_MAP else 3)


def rollout_from(record: bytes | memoryview) -> Rollout:
    return rollout_from_fields(unpack(record))


def rollout_from_fields(fields: dict[str, Any]) -> Rollout:
    """Rebuild a rollout from its unpacked record. A field that an older version lacks gets its default."""
    rollout = Rollout(**{**fields, "calls": [call_from(call) for call in fields["calls"]]})
    rollout.last_messages = _messages_from(fields.get("last_messages", []))
    if changes := fields.get("changes"):
        rollout.changes = [FileChange(**each) for each in changes]
    return rollout


def record_of_outline(outline: Outline) -> bytes:
    """Encode an outline for the log, without its routed experts."""
    return pack({name: value for name, value in vars(outline).items() if name != "experts"})


def outline_from(fields: dict[str, Any]) -> Outline:
    outline = Outline(**fields)
    outline.place = Place(*fields["place"])
    return outline


def call_from(fields: dict[str, Any]) -> Call:
    """Rebuild a call from its unpacked fields."""
    messages = _messages_from(fields["messages"])
    media = [Media(**each) for each in fields["media"]]
    experts = RoutedExperts.from_bytes(*fields["experts"]) if fields.get("experts") else NO_EXPERTS
    call = Call(**{**fields, "messages": messages, "media": media, "experts": experts})
    if masks := fields.get("masks"):
        call.masks = TokenMasks(**masks)
    if request := fields.get("request"):
        tools = request["tools"] and [Tool(**tool) for tool in request["tools"]]
        call.request = Request(request["base"], request["kept"], _messages_from(request["messages"]), tools)
    if step := fields.get("step"):
        call.step = Step(**step | {"action": step["action"] and _action_from(step["action"])})
    return call


def _action_from(fields: dict[str, Any]) -> Action:
    fields.update({point: fields[point] and tuple(fields[point]) for point in ("at", "to")})
    return Action(**fields)


def _messages_from(stored: list[dict[str, Any]]) -> list[Message]:
    return [Message(**{**each, "tool_calls": [ToolCall(**call) for call in each["tool_calls"]]}) for each in stored]


def pack_workspace(changes: Changes) -> bytes:
    """Encode and compress a workspace. Paths are stored as bytes, since they need not be valid text."""
    written = [[os.fsencode(name), file] for name, file in changes.written.items()]
    removed = list(map(os.fsencode, changes.removed))
    left_out = list(map(os.fsencode, changes.left_out))
    return zlib.compress(pack(vars(changes) | {"written": written, "removed": removed, "left_out": left_out}), 1)


def unpack_workspace(data: bytes) -> Changes:
    fields = unpack(zlib.decompress(data))
    written = {os.fsdecode(name): file and File(**file) for name, file in fields["written"]}
    removed = list(map(os.fsdecode, fields["removed"]))
    left_out = list(map(os.fsdecode, fields["left_out"]))
    return Changes(written, removed, left_out, fields["inputs"])
