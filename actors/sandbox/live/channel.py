"""The owner's end of the exchange with a container's process 1, which inside/init.py describes."""

import asyncio
import marshal
import os
import socket
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Self

from clawtree.actors.sandbox.live.inside.files import FOLDER, LEFT_OUT, LINK, PLAIN, PROGRAM
from clawtree.actors.sandbox.output import memory_file, readable
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import File, Files

ANSWER_TIMEOUT_S = 300


class ContainerKilled(Fault):
    """The container's first process has died, or does not answer."""


class Refused(OSError):
    """Process 1 could not do what it was asked, for a reason within the container."""


class Call:
    """One request, which is sent at once. Closing it stops the command that it started."""

    def __init__(
        self,
        channel: socket.socket,
        name: str,
        arguments: dict[str, Any],
        content: Iterable[bytes] = (),
        descriptors: Sequence[int] = (),
    ) -> None:
        self.socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        body = memory_file(b"".join([marshal.dumps(arguments, 2), *content]))
        with theirs, body, suppress(ConnectionError):  # Then its socket has ended, which `reply` reports.
            socket.send_fds(channel, [name.encode()], [theirs.fileno(), body.fileno(), *descriptors])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.socket.close()

    async def reply(self) -> tuple[Any, list[int]]:
        """Wait for the reply, and return its value and descriptors. Raise `Refused` or `ContainerKilled`."""
        try:
            await asyncio.wait_for(readable(self.socket), ANSWER_TIMEOUT_S)
        except TimeoutError:
            raise ContainerKilled("sandbox", "its container stopped answering") from None
        message = b""
        with suppress(ConnectionError):
            message, descriptors, _, _ = socket.recv_fds(self.socket, 1 << 20, 2)
        if not message:
            raise ContainerKilled("sandbox", "its container was killed")
        error, value = marshal.loads(message)
        if error:
            refusal = Refused(error)
            refusal.errno = value
            raise refusal
        return value, descriptors

    def has_reply(self) -> bool:
        with suppress(BlockingIOError, ConnectionError):
            return bool(self.socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
        return False

    def stop(self) -> None:
        """Have the command killed. Its reply still comes."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)


def entries_of(files: Files) -> tuple[list[tuple[str, str, int]], list[bytes]]:
    """Return files as process 1 takes them: the entries, and their content in the same order."""
    entries = [(path, _kind(file), len(file.data) if file else 0) for path, file in files.items()]
    return entries, [file.data for file in files.values() if file]


def receive_files(pipe: int) -> tuple[Files, list[str]]:
    """Read the files that process 1 sends, and the paths that it left out. This blocks, and closes the pipe."""
    files: dict[str, File | None] = {}
    left_out = []
    with os.fdopen(pipe, "rb") as source, suppress(EOFError):
        while True:
            path, kind, size = marshal.load(source)
            if kind == LEFT_OUT:
                left_out.append(path)
            else:
                files[path] = None if kind == FOLDER else File(source.read(size), kind == PROGRAM, kind == LINK)
    return files, left_out


def _kind(file: File | None) -> str:
    if file is None:
        return FOLDER
    if file.link:
        return LINK
    return PROGRAM if file.executable else PLAIN
