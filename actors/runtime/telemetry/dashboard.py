"""The dashboard of Clawtree's own Ray, which starts when someone first opens it.

It is a dozen processes, and nobody looks at most runs. So the driver holds its port, and relays the connections.
"""

import asyncio
import logging
import os
import socket
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress

from clawtree.actors.runtime.agent_ports import reserved_port
from clawtree.actors.runtime.children import tied_to_owner
from clawtree.actors.runtime.ray_internals import dashboard_command

LOOPBACK = "127.0.0.1"
USUAL_PORT = 8265
PORT_TRIES = 50
POLL_S = 0.25
CHUNK_BYTES = 1 << 16

log = logging.getLogger(__name__)


@contextmanager
def dashboard_on_demand(variables: Mapping[str, str]) -> Iterator[str]:
    """Yield the address of the running Ray's dashboard. `variables` are those that Ray's daemons were started with."""
    with _listen() as listener:
        dashboard = _Dashboard(os.environ | dict(variables))
        thread = threading.Thread(target=lambda: asyncio.run(dashboard.serve(listener)), name="dashboard", daemon=True)
        address = "{}:{}".format(*listener.getsockname())
        thread.start()
        try:
            yield address
        finally:
            dashboard.ended.set()
            thread.join()


def _listen() -> socket.socket:
    """Open Ray's usual port, or the next that is free."""
    for port in range(USUAL_PORT, USUAL_PORT + PORT_TRIES):
        with suppress(OSError):
            return socket.create_server((LOOPBACK, port))
    return socket.create_server((LOOPBACK, 0))


class _Dashboard:
    """The dashboard's process, and the relay to it. One that has ended starts again at the next connection."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.ended = threading.Event()
        self._env = env
        self._process: subprocess.Popen[bytes] | None = None
        self._port = 0
        self._stack = ExitStack()

    async def serve(self, listener: socket.socket) -> None:
        with self._stack:
            server = await asyncio.start_server(self._relay, sock=listener)
            while not self.ended.is_set():
                await asyncio.sleep(POLL_S)
            server.close()

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            answers, requests = await self._connect()
            await asyncio.gather(_copy(reader, requests), _copy(answers, writer))
        except (OSError, asyncio.CancelledError):
            writer.close()

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connect to the dashboard, once it has started."""
        if self._process is None or self._process.poll() is not None:
            self._process = self._start()
        process = self._process
        while process.poll() is None:
            with suppress(ConnectionRefusedError):
                return await asyncio.open_connection(LOOPBACK, self._port)
            await asyncio.sleep(POLL_S)
        log.warning("Ray's dashboard could not start, and ended with %d", process.returncode)
        raise ConnectionRefusedError

    def _start(self) -> subprocess.Popen[bytes]:
        self._stack.close()
        self._port = self._stack.enter_context(reserved_port())
        log.debug("Starting Ray's dashboard on port %d", self._port)
        process = subprocess.Popen(
            tied_to_owner(dashboard_command(LOOPBACK, self._port), grace_s=0),
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        return self._stack.enter_context(process)


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    """Pass on all that one side sends, and then end the other side's connection."""
    with closing(target):
        while chunk := await source.read(CHUNK_BYTES):
            target.write(chunk)
            await target.drain()
