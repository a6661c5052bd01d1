"""The router: the process on the node that holds the devices of one sandbox's containers.

It passes packets between those containers, answers their DNS queries, and carries what the policy permits to the
outside. Its orders come from gateway.py over a socket, and it ends when that closes. Being a process of its own, it
takes neither the event loop nor the descriptors of the actor that serves other sandboxes.
"""

import asyncio
import json
import os
import resource
import socket
from contextlib import suppress
from ipaddress import ip_interface

from clawtree.actors.sandbox.network import dns
from clawtree.actors.sandbox.network.datagrams import Datagrams
from clawtree.actors.sandbox.network.layout import GATEWAY, SUBNET, SUBNET_V6, Address
from clawtree.actors.sandbox.network.member import Member
from clawtree.actors.sandbox.network.outside import Outside
from clawtree.actors.sandbox.network.packets import TCP, UDP, Packet, parse, udp_reply
from clawtree.actors.sandbox.network.policy import Filter, Policy
from clawtree.actors.sandbox.network.tcp import Connections

MAX_ORDER_BYTES = 1 << 20
PACKETS_PER_TURN = 32
_GATEWAY = GATEWAY.packed


class Router:
    """The network of one sandbox."""

    def __init__(self) -> None:
        self._outside = Outside(Filter(Policy(), []))
        self._members: dict[bytes, Member] = {}
        self._services: dict[str, list[Address]] = {}

    async def set_filter(self, filter: Filter) -> None:
        self._outside.filter = filter
        for member in set(self._members.values()):
            await member.cut()

    def add(self, number: int, names: list[str], device: int, listener: int) -> None:
        member = Member(device)
        addresses = [SUBNET[number], SUBNET_V6[number]]
        self._members |= {address.packed: member for address in addresses}
        self._services |= {name.lower(): [SUBNET[number]] for name in names}
        connections = Connections(member, socket.socket(fileno=listener), self._outside)
        datagrams = Datagrams(member, self._outside)
        asyncio.get_running_loop().add_reader(device, self._read, member, connections, datagrams)

    def _read(self, member: Member, connections: Connections, datagrams: Datagrams) -> None:
        for _ in range(PACKETS_PER_TURN):
            try:
                packet = parse(os.read(member.device, 1 << 16))
            except BlockingIOError:
                return
            except OSError:  # The device is gone.
                asyncio.get_running_loop().remove_reader(member.device)
                return
            if packet is None or self._members.get(packet.source) is not member:
                continue
            if neighbour := self._members.get(packet.destination):
                neighbour.send(packet.data)
            elif packet.protocol == TCP:
                connections.handle(packet)
            elif packet.protocol != UDP or packet.destination != _GATEWAY or packet.ports[1] != dns.PORT:
                datagrams.handle(packet)
            elif not member.is_full:
                member.carry(self._answer(member, packet), lambda: True)

    async def _answer(self, member: Member, query: Packet) -> None:
        if answer := await dns.answer(query.data[query.start + 8 :], self._services, self._outside):
            member.send(udp_reply(query, answer))


async def serve(owner: socket.socket) -> None:
    """Carry out the owner's orders until it is gone. An order with a policy is acknowledged once that holds."""
    router = Router()
    ready = asyncio.Event()
    owner.setblocking(False)
    asyncio.get_running_loop().add_reader(owner, ready.set)
    while await ready.wait():
        ready.clear()
        with suppress(BlockingIOError):
            message, descriptors, _, _ = socket.recv_fds(owner, MAX_ORDER_BYTES, 2)
            if not message:
                return
            order = json.loads(message)
            if descriptors:
                router.add(order["number"], order["names"], *descriptors)
            else:
                interfaces = [ip_interface(text) for text in order["interfaces"]]
                await router.set_filter(Filter(Policy(**order["policy"]), interfaces))
                owner.send(b"set")


def main() -> None:
    ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (ceiling, ceiling))
    with suppress(ConnectionError):
        asyncio.new_event_loop().run_until_complete(serve(socket.socket(fileno=0)))
    os._exit(0)  # A look-up's thread may still be waiting.


if __name__ == "__main__":
    main()
