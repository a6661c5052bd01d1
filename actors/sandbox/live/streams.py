"""The standard output and error of a command whose children may go on printing after it has ended."""

import asyncio
import fcntl
import os
from collections.abc import Callable
from contextlib import suppress

from clawtree.actors.sandbox.output import KEPT_OUTPUT_BYTES

CHUNK_BYTES = 1 << 16
BACKGROUND_REST_S = 0.02
"""The pause after each read in the background, so that a process which prints without end does not hold the loop."""


class Stream:
    """One pipe, of which the last part is kept. It is read until nothing holds it open, or until `close`."""

    def __init__(self, on_data: Callable[[bytes], None], kept_bytes: int = KEPT_OUTPUT_BYTES) -> None:
        self._on_data = on_data
        self._kept_bytes = kept_bytes
        self._kept = bytearray()
        self._loop = asyncio.get_running_loop()
        self._resting: asyncio.TimerHandle | None = None
        self.in_background = False
        self.closed = False
        self._pipe, self.writing_end = os.pipe()
        os.set_blocking(self._pipe, False)  # An agent can open its own pipe, and take the bytes first.
        os.fchmod(self.writing_end, 0o666)  # Or not every user could open /dev/stdout.
        self._listen()

    @property
    def text(self) -> str:
        return self._kept.decode(errors="replace")

    def flush(self) -> None:
        """Take in all that has been printed so far."""
        if not self.closed:
            self._read(fcntl.fcntl(self._pipe, fcntl.F_GETPIPE_SZ))

    def discard(self) -> None:
        """Keep nothing from now on."""
        self.in_background = True
        self._on_data = lambda _: None
        self._kept_bytes = 1
        self._kept.clear()

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        if self._resting:
            self._resting.cancel()
        self._loop.remove_reader(self._pipe)
        os.close(self._pipe)

    def _listen(self) -> None:
        self._loop.add_reader(self._pipe, self._on_readable)

    def _on_readable(self) -> None:
        self._read(CHUNK_BYTES)
        if self.in_background and not self.closed:
            self._loop.remove_reader(self._pipe)
            self._resting = self._loop.call_later(BACKGROUND_REST_S, self._listen)

    def _read(self, size: int) -> None:
        with suppress(BlockingIOError):
            data = os.read(self._pipe, size)
            if not data:
                return self.close()
            self._kept += data
            del self._kept[: -self._kept_bytes]
            self._on_data(data)
