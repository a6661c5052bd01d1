"""UDP and ping to the outside. Each exchange gets a socket on the node, until it falls silent."""

import asyncio
import socket
from contextlib import suppress
from ipaddress import ip_address

from clawtree.actors.sandbox.network.member import Member
from clawtree.actors.sandbox.network.outside import Outside, Route
from clawtree.actors.sandbox.network.packets import ICMP, ICMP_V6, UDP, Packet, reply, udp_reply

IDLE_S = 30
MAX_PAYLOAD_BYTES = 65000
_ECHO_REQUEST = {ICMP: 8, ICMP_V6: 128}
_PING_PORT = 1 << 16
"""A port that no listed rule names, so that a host which is listed for one port cannot be pinged."""

_Key = tuple[int, bytes, bytes]


class Datagrams:
    """The UDP exchanges and pings from one container. A ping needs the node's `net.ipv4.ping_group_range`."""

    def __init__(self, member: Member, outside: Outside) -> None:
        self._member = member
        self._outside = outside
        self._sockets: dict[_Key, socket.socket] = {}

    def handle(self, packet: Packet) -> None:
        segment = packet.data[packet.start :]
        if packet.protocol == UDP:
            key = (packet.protocol, packet.destination, segment[:4])
            payload = segment[8:]
        elif segment[0] == _ECHO_REQUEST[packet.protocol]:
            key = (packet.protocol, packet.destination, segment[4:6])
            payload = segment
        else:
            return
        with suppress(OSError):
            if key not in self._sockets:
                self._open(key, packet)
            self._sockets[key].send(payload)

    def _route(self, packet: Packet) -> Route | None:
        """Return a datagram's way. One that only a name allows has none, since it does not say whom it is for."""
        port = packet.ports[1] if packet.protocol == UDP else _PING_PORT
        route = self._outside.route(ip_address(packet.destination), port) if port else None
        return route if route and not (route.by_name or route.proxied) else None

    def _open(self, key: _Key, first: Packet) -> None:
        route = self._route(first)
        if route is None or self._member.is_full:
            raise PermissionError
        family = socket.AF_INET6 if ":" in route.host else socket.AF_INET
        outer = socket.socket(family, socket.SOCK_DGRAM, first.protocol)
        self._sockets[key] = outer
        task = self._member.carry(self._return_replies(outer, first), lambda: self._route(first))
        task.add_done_callback(lambda _: self._sockets.pop(key).close())
        outer.setblocking(False)
        outer.connect((route.host, route.port % _PING_PORT))

    async def _return_replies(self, outer: socket.socket, first: Packet) -> None:
        loop = asyncio.get_running_loop()
        with suppress(OSError):
            while True:
                async with asyncio.timeout(IDLE_S):
                    data = await loop.sock_recv(outer, MAX_PAYLOAD_BYTES)
                if first.protocol == UDP:
                    self._member.send(udp_reply(first, data))
                else:  # The node's kernel has put its own identifier in place of the client's.
                    identifier = first.data[first.start + 4 : first.start + 6]
                    self._member.send(reply(first, data[:2] + bytes(2) + identifier + data[6:]))
                await asyncio.sleep(0)
