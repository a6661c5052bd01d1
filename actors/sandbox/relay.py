"""The relay, which carries the connections of one listening socket to one proxy replica.

A sandbox has no network. Its first process opens the proxy's port on the sandbox's own loopback, and hands the
listening socket out to the node, where the relay accepts on it:

    harness --> 127.0.0.1:8377 in the sandbox --> _Client | _Replica --> the replica's address
"""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import orjson

from clawtree.actors.sandbox.callers import REFUSAL, Callers

MAX_CONNECTIONS = 64
LINGER_S = 5
"""How long a refused client may go on sending. Closed at once, it would lose the refusal."""

log = logging.getLogger(__name__)


def relay_to(
    proxy: tuple[str, int], listener: socket.socket, any_caller: bool, processes: Callable[[], list[Path]]
) -> "Relay":
    """Return the relay of one sandboxed command. Without `any_caller`, it admits only the harness."""
    callers = None if any_caller else Callers(processes)
    return Relay(listener, proxy, MAX_CONNECTIONS, callers)


class Relay:
    """A relay that runs inside `async with`, and owns the listener. With `callers`, it refuses all others."""

    def __init__(
        self, listener: socket.socket, target: tuple[str, int], max_connections: int, callers: Callers | None = None
    ) -> None:
        self._callers = callers
        self._checking = asyncio.Lock()
        self._replied = asyncio.Event()
        self._listener = listener
        self._target = target
        self._max_connections = max_connections
        self._connections: set[asyncio.Task[None]] = set()
        self._closed = False
        self.has_refused = False
        self.failure: OSError | None = None
        """The error, if the replica could not be reached."""

    async def __aenter__(self) -> Self:
        self._server = await asyncio.get_running_loop().create_server(
            lambda: _Client(self._accept, self._replied), sock=self._listener, backlog=self._max_connections
        )
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._closed = True
        self._server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self, client: "_Client") -> None:
        if self._closed or len(self._connections) >= self._max_connections:
            client.transport.close()
            return
        connection = asyncio.create_task(self._carry(client, self._replied.is_set()))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: client.transport.abort())

    async def _carry(self, client: "_Client", after_first_reply: bool) -> None:
        """Refuse one connection, or join it to the replica until the client's end closes."""
        if not await self._admits(client, after_first_reply):
            log.debug("Refused a call to the model from a process that is not the harness")
            self.has_refused = True
            client.refuse()
            with suppress(TimeoutError):
                await asyncio.wait_for(client.lost.wait(), LINGER_S)
            return
        loop = asyncio.get_running_loop()
        try:
            transport, replica = await loop.create_connection(lambda: _Replica(client), *self._target)
        except OSError as error:
            log.debug("The replica at %s cannot be reached: %s", self._target, error)
            self.failure = error
            return
        try:
            client.join(replica)
            await client.lost.wait()
        finally:
            transport.abort()

    async def _admits(self, client: "_Client", after_first_reply: bool) -> bool:
        if self._callers is None:
            return True
        peer = client.transport.get_extra_info("peername")
        async with self._checking:
            return bool(peer) and await asyncio.to_thread(self._callers.admits, peer[:2], after_first_reply)


class _End(asyncio.Protocol):
    """One socket. What it reads is written to the other, and it stops reading while the other is full."""

    def __init__(self, other: "_End") -> None:
        self._other = other

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport

    def data_received(self, data: bytes) -> None:
        if not self._other.transport.is_closing():
            self._other.transport.write(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._other.transport.close()

    def pause_writing(self) -> None:
        self._other.transport.pause_reading()

    def resume_writing(self) -> None:
        if not self._other.transport.is_closing():
            self._other.transport.resume_reading()


class _Replica(_End):
    """The replica's end of a connection."""

    def __init__(self, client: "_Client") -> None:
        super().__init__(client)
        self._client = client

    def data_received(self, data: bytes) -> None:
        if self._client.has_posted:
            self._client.replied.set()
        super().data_received(data)


class _Client(_End):
    """The client's end of a connection.

    It holds what arrives before the replica's end exists. Its answer can still come after it has ended its side.
    """

    def __init__(self, accept: Callable[["_Client"], None], replied: asyncio.Event) -> None:
        """`replied` is set once a POST is answered. Other requests, such as a health check, get no model's reply."""
        self.replied = replied
        self.has_posted = False
        self._refused = False
        self.lost = asyncio.Event()
        self._accept = accept
        self._early: list[bytes] | None = []
        """What has arrived before `join`, and `None` after it."""
        self._ended = False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._accept(self)

    def join(self, replica: _End) -> None:
        """Start to pass data on to the replica, beginning with what has arrived so far."""
        early = self._early
        self._early = None
        self._other = replica
        if early and not self.transport.is_closing():
            self.transport.resume_reading()
            self.data_received(b"".join(early))
        if self._ended:
            self.eof_received()

    def refuse(self) -> None:
        self._refused = True
        if self.transport.is_closing():
            return
        body = orjson.dumps({"error": {"type": "permission_error", "message": REFUSAL}})
        head = b"HTTP/1.1 403 Forbidden\r\nconnection: close\r\ncontent-type: application/json\r\n"
        self.transport.write(head + b"content-length: %d\r\n\r\n" % len(body) + body)
        self.transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        self.has_posted = self.has_posted or data.startswith(b"P")
        if self._early is None:
            super().data_received(data)
        else:
            self._early.append(data)
            self.transport.pause_reading()

    def eof_received(self) -> bool:
        if self._refused:
            return False
        self._ended = True
        if self._early is None:
            with suppress(OSError, RuntimeError):
                self._other.transport.write_eof()
        return True

    def connection_lost(self, error: Exception | None) -> None:
        self.lost.set()
