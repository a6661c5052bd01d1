"""The network of one sandbox or build, for every kind of sandbox.

A container keeps a network namespace with no way out. It gets one device, whose packets go to a process on the node,
router.py, which opens ordinary sockets for what the policy permits. So the filter needs no root on the node, and
there is nothing within the container for its root to lift.

    async with Gateway(Policy.of(settings)) as gateway:
        await gateway.attach(pid)  # The container's /etc/resolv.conf must be layout.RESOLV_CONF.
        await gateway.set_policy(Policy())
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from ipaddress import ip_address
from typing import Any, Self

import psutil

from clawtree.actors.sandbox.network import plug
from clawtree.actors.sandbox.network.layout import FIRST_MEMBER, SUBNET, SUBNET_V6
from clawtree.actors.sandbox.network.policy import Policy
from clawtree.actors.sandbox.output import readable
from clawtree.core.errors import Fault

ANSWER_TIMEOUT_S = 120
_ROUTER = "clawtree.actors.sandbox.network.router"

OpenDevice = Callable[[str, str], Awaitable[list[int]]]
"""A function that has `plug.open_device` called within a container, and returns its descriptors."""


class Gateway:
    """The owner's side of one router, which runs inside `async with` and ends with this process."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._next_member = FIRST_MEMBER
        self._unacknowledged = 0

    async def __aenter__(self) -> Self:
        self._channel, self._router = _start([sys.executable, "-P", "-m", _ROUTER])
        self._send_policy()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._channel.close()
        await _end(self._router)

    async def attach(self, pid: int, names: Sequence[str] = ()) -> None:
        """Connect a process's network namespace. The sandbox's other containers reach it by `names`."""
        await self.attach_with(partial(_open_device_of, pid), names)

    async def attach_with(self, open_device: OpenDevice, names: Sequence[str] = ()) -> None:
        """Connect a container whose namespace this process may not enter."""
        number = self._next_member
        self._next_member += 1
        try:
            descriptors = await open_device(str(SUBNET[number]), str(SUBNET_V6[number]))
        except OSError as error:
            raise Fault(
                "sandbox", f"its network could not be made ({error}); the node needs a /dev/net/tun that it may open"
            ) from None
        try:
            self._send({"number": number, "names": list(names)}, descriptors)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    async def set_policy(self, policy: Policy) -> None:
        """Return once a new policy holds, and the connections that it forbids are cut."""
        if policy == self._policy:
            return
        self._policy = policy
        self._send_policy()
        while self._unacknowledged:
            answer = b""
            with suppress(OSError):
                await asyncio.wait_for(readable(self._channel), ANSWER_TIMEOUT_S)
                answer = self._channel.recv(16)
            if not answer:
                raise Fault("sandbox", "its network's router does not answer")
            self._unacknowledged -= 1

    def require_alive(self) -> None:
        """Raise `Fault` if the router has died, since a command may have failed for that reason."""
        if self._router.poll() is not None:
            raise Fault("sandbox", f"its network's router ended with code {self._router.returncode}")

    def _send_policy(self) -> None:
        self._send({"policy": asdict(self._policy), "interfaces": node_interfaces()})
        self._unacknowledged += 1

    def _send(self, order: dict[str, Any], descriptors: Sequence[int] = ()) -> None:
        try:
            socket.send_fds(self._channel, [json.dumps(order).encode()], descriptors)
        except OSError as error:
            raise Fault("sandbox", f"its network's router cannot be reached: {error}") from None


def node_interfaces() -> list[str]:
    """Return the node's addresses, each with the length of its subnet."""
    entries = [entry for entries in psutil.net_if_addrs().values() for entry in entries]
    return [
        f"{entry.address.partition('%')[0]}/{int(ip_address(entry.netmask)).bit_count()}"
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6) and entry.netmask
    ]


async def _open_device_of(pid: int, address: str, address_v6: str) -> list[int]:
    channel, process = _start([sys.executable, "-I", "-S", plug.__file__, str(pid), address, address_v6])
    try:
        with channel:
            await asyncio.wait_for(readable(channel), ANSWER_TIMEOUT_S)
            message, descriptors, _, _ = socket.recv_fds(channel, 4096, 2)
    finally:
        await _end(process)
    if not descriptors:
        raise OSError(message.decode() or "its helper failed")
    return descriptors


def _start(argv: list[str]) -> tuple[socket.socket, subprocess.Popen[bytes]]:
    """Start a helper whose standard input is a socket to this process."""
    channel, helpers_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with helpers_end:
        process = subprocess.Popen(argv, stdin=helpers_end.fileno(), stdout=subprocess.DEVNULL, start_new_session=True)
    channel.setblocking(False)
    return channel, process


async def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    while process.poll() is None:
        await asyncio.sleep(0.002)
