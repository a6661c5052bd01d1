"""Carrying the connections of one listening socket to one proxy replica."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self


class Relay:
    """Runs inside `async with`, and owns the listener."""

    def __init__(self, listener: socket.socket, target: tuple[str, int], max_connections: int) -> None:
        self._listener = listener
        self._target = target
        self._max_connections = max_connections
        self._connections: set[asyncio.Task[None]] = set()
        self._closed = False
        self.failure: OSError | None = None
        """Set when the replica could not be reached."""

    async def __aenter__(self) -> Self:
        self._server = await asyncio.get_running_loop().create_server(
            lambda: _Client(self._accept), sock=self._listener, backlog=self._max_connections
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
        connection = asyncio.create_task(self._carry(client))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: client.transport.abort())

    async def _carry(self, client: "_Client") -> None:
        try:
            transport, replica = await asyncio.get_running_loop().create_connection(lambda: _End(client), *self._target)
        except OSError as error:
            self.failure = error
            return
        try:
            client.join(replica)
            await client.lost.wait()
        finally:
            transport.abort()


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


class _Client(_End):
    """It holds what arrives before the replica's end exists. Its answer can still come after it has ended its side."""

    def __init__(self, accept: Callable[["_Client"], None]) -> None:
        self.lost = asyncio.Event()
        self._accept = accept
        self._early: list[bytes] | None = []
        self._ended = False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._accept(self)

    def join(self, replica: _End) -> None:
        self._other, early, self._early = replica, self._early, None
        if early and not self.transport.is_closing():
            self.transport.resume_reading()
            self.data_received(b"".join(early))
        if self._ended:
            self.eof_received()

    def data_received(self, data: bytes) -> None:
        if self._early is None:
            super().data_received(data)
        else:
            self._early.append(data)
            self.transport.pause_reading()

    def eof_received(self) -> bool:
        self._ended = True
        if self._early is None:
            with suppress(OSError, RuntimeError):
                self._other.transport.write_eof()
        return True

    def connection_lost(self, error: Exception | None) -> None:
        self.lost.set()
