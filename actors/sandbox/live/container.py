"""A running container whose process 1 is inside/init.py: its files and its users. process.py runs its commands."""

import asyncio
import os
import socket
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from clawtree.actors.sandbox.live.channel import Call, ContainerKilled, Refused, entries_of, receive_files
from clawtree.actors.sandbox.live.streams import Stream
from clawtree.actors.sandbox.scratch import MAX_READ_ENTRIES
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import Files, Limit

ROOT = (0, 0)
CROWD = 256
"""The fewest processes that can be the reason why process 1 does not answer."""


class Meter(Protocol):
    """What a kind of sandbox can tell of a container from outside."""

    def processes(self) -> list[Path]:
        """Return its processes, as folders of a /proc. Other threads call this too."""

    def exceeded(self) -> Limit | None:
        """Return a limit that ends the running command, if any. Raise `Fault` if it was the node that ran short."""

    def oom_kills(self) -> int:
        """Return how many of its processes have been killed for memory."""

    async def died_of_memory(self) -> bool:
        """Whether its own memory limit has killed its process 1."""


class User(NamedTuple):
    """One of a container's users."""

    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str


class LiveContainer:
    """The owner's side of one container. The container ends when this is closed, or when this process ends."""

    def __init__(self, channel: socket.socket, meter: Meter) -> None:
        self.channel = channel
        self.meter = meter
        self.is_touched = False
        """Whether a command has run in it. From then on a failure within it may be the agent's doing, and no fault."""
        self.damage: OSError | None = None
        """Why files could not be put back. No later command may then run as if they had been."""
        self._lost_to: Limit | None = None
        self._streams: list[Stream] = []

    def call(
        self, name: str, arguments: dict[str, Any], content: Iterable[bytes] = (), descriptors: Sequence[int] = ()
    ) -> Call:
        """Send a request to process 1."""
        if self._lost_to:
            raise ContainerKilled("sandbox", "its container was lost")
        return Call(self.channel, name, arguments, content, descriptors)

    async def ask(self, name: str, content: Iterable[bytes] = (), **arguments: Any) -> tuple[Any, list[int]]:
        """Make a request of process 1, and return the value and the descriptors of its reply."""
        with self.call(name, arguments, content) as call:
            return await call.reply()

    async def unmask_preload(self) -> None:
        """Take away the mount that has kept the image's /etc/ld.so.preload from process 1."""
        try:
            await self.ask("unmask_preload")
        except Refused as refusal:
            raise Fault("sandbox", f"its container cannot change its own mounts: {refusal}") from None

    async def guard(self) -> None:
        """Make `Order.folders` possible. Call this before anything runs."""
        try:
            await self.ask("guard")
        except Refused as refusal:
            raise Fault("sandbox", f"its container cannot hide the tests from the agent: {refusal}") from None

    async def mount(self, tmpfs: Mapping[str, int | None], files: Files) -> None:
        """Mount folders in memory, by their size in MB, and files that this container alone sees in a volume."""
        entries, content = entries_of(files)
        try:
            await self.ask("mount", content, tmpfs=dict(tmpfs), entries=entries)
        except Refused as refusal:
            raise Fault("sandbox", f"its container's mounts could not be made: {refusal}") from None

    async def open_device(self, address: str, address_v6: str) -> list[int]:
        """Make its network device from within, for `Gateway.attach_with`."""
        return (await self.ask("open_device", address=address, address_v6=address_v6))[1]

    async def find_user(self, user: str) -> User:
        """Return a user as `Startup.user` names one, or raise `Refused`. The empty name is root."""
        return User(*(await self.ask("find_user", user=user))[0])

    async def read(
        self, paths: Sequence[str], max_bytes: int, follow: bool = True, recursive: bool = True
    ) -> tuple[Files, list[str]]:
        """Return what fits of absolute paths, smallest first, and what does not. `follow` is for their last link."""
        arguments = {"paths": list(paths), "max_bytes": max_bytes, "max_entries": MAX_READ_ENTRIES}
        arguments |= {"follow": follow, "recursive": recursive}
        reading, writing = os.pipe()
        receiving = asyncio.get_running_loop().run_in_executor(None, receive_files, reading)
        try:
            with open(writing, "wb"):
                call = self.call("read", arguments, descriptors=[writing])
            with call:
                await call.reply()
        except ContainerKilled as loss:
            await self.blame(loss)
        except Refused:
            pass
        else:
            return await receiving
        return {}, list(paths)

    async def write(self, files: Files, owner: tuple[int, int] = ROOT, removed: Sequence[str] = ()) -> None:
        """Remove absolute paths, and then write files in place of whatever is in the way."""
        if not (files or removed):
            return
        entries, content = entries_of(files)
        try:
            await self.ask("write", content, removed=list(removed), entries=entries, owner=owner)
        except ContainerKilled as loss:
            await self.blame(loss)
        except Refused as refusal:
            if not self.is_touched:
                raise Fault("sandbox", f"its files could not be written: {refusal}") from None
            self.damage = refusal

    async def remove(self, paths: Sequence[str]) -> None:
        await self.write({}, removed=paths)

    async def kill_all(self) -> None:
        with suppress(ContainerKilled):
            await self.ask("kill_all")

    async def blame(self, loss: ContainerKilled) -> Limit:
        """Return the limit at which the agent has lost its container, or raise `loss` if that was not its doing.

        Root can have the kernel take process 1 at the memory limit, or starve it with thousands of busy processes.
        """
        with suppress(OSError):
            if not self._lost_to and self.is_touched and len(self.meter.processes()) >= CROWD:
                self._lost_to = "processes"
        if not self._lost_to and await self.meter.died_of_memory():
            self._lost_to = "memory"
        if not self._lost_to:
            raise loss
        return self._lost_to

    def drain(self, stream: Stream, discard: bool) -> None:
        """Go on reading the stream of a command that has ended, so that its children can go on printing."""
        if discard:
            stream.discard()
        self._streams = [each for each in (*self._streams, stream) if not each.closed]

    def close(self) -> None:
        self.channel.close()
        for stream in self._streams:
            stream.close()
