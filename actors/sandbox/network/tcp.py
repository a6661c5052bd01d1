"""TCP to the outside. The container's own kernel speaks both ends, so there is no TCP stack here.

A client's packets are turned around, to a listener in its own namespace that the router holds. Each connection gets
a ticket, which is a port number that tells it from the others:

    client:p --> server:q    is written back as    server:ticket --> client:LISTENER_PORT
    client:p <-- server:q    is written back for   server:ticket <-- client:LISTENER_PORT

The router joins the accepted socket to one of its own. It holds the first packet back until the server has answered,
so a connection succeeds or is refused as it would be without the router.
"""

import asyncio
import itertools
import socket
import struct
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from ipaddress import ip_address

from clawtree.actors.sandbox.network.member import Member
from clawtree.actors.sandbox.network.outside import Outside, Route
from clawtree.actors.sandbox.network.packets import ACK, SYN, Packet, refusal, turned_around
from clawtree.actors.sandbox.network.plug import LISTENER_PORT

CONNECT_TIMEOUT_S = 60
CHUNK_BYTES = 1 << 18
_TICKETS = range(16384, 32768)
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


@dataclass
class _Connection:
    """One connection. It is remembered until its ticket is used again, since the kernel may still be sending."""

    key: tuple[int, bytes, int]
    """The client's port, and the server's address and port."""
    ticket: int
    first_sequence: int
    accepted: asyncio.Future[socket.socket] = field(default_factory=asyncio.Future)
    task: asyncio.Task[None] | None = None
    connected: bool = False


class Connections:
    """The TCP connections from one container to the outside."""

    def __init__(self, member: Member, listener: socket.socket, outside: Outside) -> None:
        self._member = member
        self._listener = listener
        self._outside = outside
        self._by_key: dict[tuple[int, bytes, int], _Connection] = {}
        self._by_ticket: dict[int, _Connection] = {}
        self._tickets = itertools.cycle(_TICKETS)
        listener.setblocking(False)
        listener.listen(socket.SOMAXCONN)
        asyncio.get_running_loop().add_reader(listener, self._accept)

    def handle(self, packet: Packet) -> None:
        source_port, destination_port = packet.ports
        if source_port == LISTENER_PORT:
            if connection := self._by_ticket.get(destination_port):
                client_port, _, server_port = connection.key
                self._member.send(turned_around(packet, server_port, client_port))
            return
        key = (source_port, packet.destination, destination_port)
        connection = self._by_key.get(key)
        if packet.flags & (SYN | ACK) == SYN and not (connection and connection.first_sequence == packet.sequence):
            self._open(packet, key)
        elif connection and connection.connected:
            self._member.send(turned_around(packet, connection.ticket, LISTENER_PORT))

    def _open(self, syn: Packet, key: tuple[int, bytes, int]) -> None:
        address = ip_address(syn.destination)
        port = syn.ports[1]
        route = self._outside.route(address, port) if port else None
        if route is None:
            self._member.send(refusal(syn))
        elif not self._member.is_full:  # Otherwise the client tries again.
            connection = _Connection(key, self._free_ticket(), syn.sequence)
            self._by_key[key] = connection
            self._by_ticket[connection.ticket] = connection
            flow = self._carry(connection, syn, route)
            connection.task = self._member.carry(flow, lambda: self._outside.route(address, port) == route)

    def _free_ticket(self) -> int:
        while True:
            ticket = next(self._tickets)
            old = self._by_ticket.get(ticket)
            if old is None:
                return ticket
            if old.task is None or old.task.done():
                if self._by_key.get(old.key) is old:
                    del self._by_key[old.key]
                return ticket

    def _accept(self) -> None:
        with suppress(OSError):
            client, peer = self._listener.accept()
            connection = self._by_ticket.get(peer[1])
            if connection and connection.connected and not connection.accepted.done():
                client.setblocking(False)
                connection.accepted.set_result(client)
            else:
                client.close()

    async def _carry(self, connection: _Connection, syn: Packet, route: Route) -> None:
        with suppress(OSError), ExitStack() as stack:
            try:
                server = stack.enter_context(await asyncio.wait_for(self._outside.connect(route), CONNECT_TIMEOUT_S))
            except (OSError, asyncio.CancelledError):
                self._member.send(refusal(syn))
                raise
            connection.connected = True
            self._member.send(turned_around(syn, connection.ticket, LISTENER_PORT))
            client = stack.enter_context(await asyncio.wait_for(connection.accepted, CONNECT_TIMEOUT_S))
            try:
                await self._join(client, server, route)
            except BaseException:
                # A stream that was cut short must not look complete.
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                raise

    async def _join(self, client: socket.socket, server: socket.socket, route: Route) -> None:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        opening = await self._outside.opening(client, route)
        download = asyncio.create_task(_copy(server, client))
        upload = asyncio.create_task(_copy(client, server, opening))
        try:
            await asyncio.gather(download, upload)
        finally:
            download.cancel()
            upload.cancel()
            await asyncio.gather(download, upload, return_exceptions=True)


async def _copy(source: socket.socket, target: socket.socket, first: bytes = b"") -> None:
    """Copy one direction to its end. If the target takes no more, the other direction may still hold its answer."""
    loop = asyncio.get_running_loop()
    while data := first or await loop.sock_recv(source, CHUNK_BYTES):
        first = b""
        try:
            await loop.sock_sendall(target, data)
        except OSError:
            return
        await asyncio.sleep(0)  # Sockets that are always ready would keep the loop from the device.
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
