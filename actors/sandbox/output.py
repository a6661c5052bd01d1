"""A sandboxed command's standard streams, which lead straight to its owner."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack
from typing import IO

from clawtree.actors.sandbox.bubblewrap.layout import UID, drops_root

KEPT_OUTPUT_BYTES = 256 << 10


class Output:
    """The pipes for a command's standard output and error, of which it keeps the last part."""

    def __init__(
        self, limit_mb: int, whole: bool, on_limit: Callable[[], None], stack: AsyncExitStack, inherited: ExitStack
    ) -> None:
        """`on_limit` is called once the command has printed `limit_mb`. With `whole`, all of its stdout is kept.

        `stack` gets the reading ends, and `inherited` the writing ends. Close that once the sandbox has them.
        """
        self._left = limit_mb << 20
        self._kept_bytes = [self._left if whole else KEPT_OUTPUT_BYTES, KEPT_OUTPUT_BYTES]
        self._on_limit = on_limit
        self._pipes: list[IO[bytes]] = []
        self.writing_ends: list[int] = []
        for reading, writing in (os.pipe(), os.pipe()):
            self._pipes.append(stack.enter_context(open(reading, "rb", buffering=0)))  # noqa: SIM115
            os.set_blocking(reading, False)  # An agent can open its own pipe, and take the bytes first.
            self.writing_ends.append(writing)
            inherited.callback(os.close, writing)
            if drops_root():
                os.fchown(writing, UID, UID)  # Or the agent could not open /dev/stdout.

    def read(self) -> asyncio.Future[list[str]]:
        """Return the last parts of standard output and error, once nothing holds them open."""
        return asyncio.gather(*map(self._drain, self._pipes, self._kept_bytes))

    async def _drain(self, pipe: IO[bytes], kept_bytes: int) -> str:
        kept = bytearray()
        while True:
            await readable(pipe)
            data = pipe.read(1 << 16)
            if data is None:
                continue
            if not data:
                return kept.decode(errors="replace")
            kept += data
            del kept[:-kept_bytes]
            self._left -= len(data)
            if self._left < 0:
                self._on_limit()


def memory_file(data: bytes) -> IO[bytes]:
    """Return an open file with this content, which lies in memory and in no folder."""
    file = open(os.memfd_create("clawtree"), "w+b")  # noqa: SIM115
    file.write(data)
    file.seek(0)
    return file


async def readable(source: socket.socket | IO[bytes]) -> None:
    """Wait until a socket or a pipe has something to read, or has ended."""
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(source.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(source.fileno())
