"""Carrying the connections of one listening socket to one proxy replica."""

import asyncio
import socket
from contextlib import suppress
from typing import Self


class Relay:
    """Runs inside `async with`, and owns the listener."""

    def __init__(self, listener: socket.socket, target: tuple[str, int], max_connections: int) -> None:
        self._listener = listener
        self._target = target
        self._max_connections = max_connections
        self._connections: set[asyncio.Task[None]] = set()
        self.failure: OSError | None = None
        """Set when the replica could not be reached."""

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, sock=self._listener, backlog=self._max_connections)
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._connections) >= self._max_connections:
            writer.close()
            return
        connection = asyncio.create_task(self._carry(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: writer.close())

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            replica_reader, replica_writer = await asyncio.open_connection(*self._target)
        except OSError as error:
            self.failure = error
            return
        requests = asyncio.create_task(_copy(reader, replica_writer))
        try:
            await _copy(replica_reader, writer)
        finally:
            requests.cancel()
            replica_writer.close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError, RuntimeError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    with suppress(OSError, RuntimeError):
        writer.write_eof()
