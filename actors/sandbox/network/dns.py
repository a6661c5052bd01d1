"""A sandbox's name server. It knows the sandbox's own services, and asks the node's resolver for all else.

So DNS works wherever it works on the node, though the sandbox cannot reach that resolver.
"""

import asyncio
import re
import socket
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from clawtree.actors.sandbox.network.layout import Address
from clawtree.actors.sandbox.network.outside import Outside

PORT = 53
TIMEOUT_S = 10
MAX_ANSWERS = 8
"""The most addresses in a reply, which then fits the 512 bytes that every client takes."""
_TTL_S = 10
_HEADER_BYTES = 12
_VERSION_OF_TYPE = {1: 4, 28: 6}
_POINTER = 12
_NAME_OF_QUESTION = 0xC00C
_RECURSIVE_REPLY = 0x8180
_NO_ERROR = 0
_SERVER_FAILURE = 2
_NO_SUCH_NAME = 3
_LABEL = re.compile(rb"[A-Za-z0-9_-]{1,63}")
_NAME_SERVER = re.compile(r"^nameserver\s+(\S+)", re.MULTILINE)


async def answer(query: bytes, services: Mapping[str, Sequence[Address]], outside: Outside) -> bytes | None:
    """Return the reply to a query, or `None` if it is malformed."""
    parsed = _read_question(query)
    if parsed is None:
        return None
    name, record_type, question = parsed
    addresses = services.get(name)
    code = _NO_ERROR
    try:
        if addresses is None and record_type in _VERSION_OF_TYPE:
            addresses = await outside.resolve(name)
        elif addresses is None and record_type != _POINTER and outside.filter.task_allows(None, [name]):
            return await _forward(query[:2] + struct.pack("!HH6x", 0x100, 1) + question)
    except OSError as error:
        code = _NO_SUCH_NAME if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA) else _SERVER_FAILURE
    if not addresses:
        code = code or _NO_SUCH_NAME
    wanted = [each.packed for each in addresses or () if each.version == _VERSION_OF_TYPE.get(record_type)]
    records = [struct.pack("!HHHIH", _NAME_OF_QUESTION, record_type, 1, _TTL_S, len(each)) + each for each in wanted]
    del records[MAX_ANSWERS:]
    return query[:2] + struct.pack("!HHH4x", _RECURSIVE_REPLY | code, 1, len(records)) + question + b"".join(records)


def _read_question(query: bytes) -> tuple[str, int, bytes] | None:
    """Return the name and record type that a query asks for, and the bytes of its question."""
    labels = []
    at = _HEADER_BYTES
    while at < len(query) and query[at]:
        labels.append(query[at + 1 : at + 1 + query[at]])
        at += 1 + query[at]
    if len(query) < at + 5 or at > _HEADER_BYTES + 254 or not all(map(_LABEL.fullmatch, labels)):
        return None
    return b".".join(labels).decode().lower(), int.from_bytes(query[at + 1 : at + 3]), query[_HEADER_BYTES : at + 5]


async def _forward(query: bytes) -> bytes:
    """Pass a query for another kind of record, such as TXT, to the node's first name server."""
    server = _NAME_SERVER.search(Path("/etc/resolv.conf").read_text(errors="replace"))
    host = server[1] if server else "127.0.0.1"
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM) as resolver:
        resolver.setblocking(False)
        resolver.connect((host, PORT))
        resolver.send(query)
        return await asyncio.wait_for(asyncio.get_running_loop().sock_recv(resolver, 4096), TIMEOUT_S)
