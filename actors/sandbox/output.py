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
    """`inherited` holds the writing ends. Close it once the sandbox has them."""

    def __init__(
        self, limit_mb: int, whole: bool, on_limit: Callable[[], None], stack: AsyncExitStack, inherited: ExitStack
    ) -> None:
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
        """The last parts of standard output and error, once nothing holds them open."""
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
    file = open(os.memfd_create("clawtree"), "w+b")  # noqa: SIM115
    file.write(data)
    file.seek(0)
    return file


async def readable(source: socket.socket | IO[bytes]) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(source.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(source.fileno())
