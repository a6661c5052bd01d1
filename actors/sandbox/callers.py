"""Telling a harness's own connections to the proxy from those of the commands that it runs for the agent.

A command can read its rollout's key, so the key does not tell them apart. But until the model's first reply, the
agent has done nothing: a process that connects before then is the harness.

The agent's commands run as the harness's user, so on a kernel without Yama they can still trace it. Under Docker,
the processes can be told apart only if Clawtree runs as root or as the container's user. In a live
container, a process that an earlier step left running passes for the harness if it connects before the first reply.
"""

import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from clawtree.actors.sandbox.limits.cgroups import read_counters
from clawtree.core.sandboxing import PROXY_PORT

REFUSAL = (
    "only the harness may call the model, not a process that it started later. "
    "If your harness calls from several processes, add `callers: any` to its YAML file"
)


@dataclass(frozen=True)
class Process:
    """A process of a sandbox. Its start time tells it from a later one with the same id."""

    pid: int
    started: int


@dataclass(frozen=True)
class _Status:
    folder: Path
    parent: int


class Callers:
    """The processes of one command that may call the model.

    They are those that connected before the first reply. A script may instead start a program such as curl for
    each call. So once all of them have ended, another descendant of that script takes their place.
    """

    def __init__(self, processes: Callable[[], list[Path]]) -> None:
        """`processes` lists the command's processes, as folders of a /proc."""
        self._processes = processes
        self._admitted: set[Process] = set()
        self._ancestors: set[Process] = set()

    def admits(self, peer: tuple[str, int], after_first_reply: bool) -> bool:
        """Whether the connection from this address is the harness's."""
        try:
            table = dict(_statuses(self._processes()))
        except OSError:
            return False  # The command has ended.
        if not table:
            return True  # The container's processes are in a namespace that this one cannot see.
        link = _socket_link(next(iter(table.values())).folder, peer)
        admitted = self._admitted & table.keys()
        holding = {process: _holds(table[process].folder, link) for process in admitted}
        if any(holding.values()):
            return True
        others = {process: _holds(table[process].folder, link) for process in table.keys() - admitted}
        holder = next((process for process, holds in others.items() if holds), None)
        if not after_first_reply:
            unreadable = [process for process, holds in others.items() if holds is None]
            self._admit([holder] if holder else unreadable, table)
            return True
        if holder is None:
            return None in holding.values()  # The harness's descriptors cannot be read, so it may be the holder.
        if not admitted and not self._ancestors.isdisjoint(_ancestors(holder, table)):
            self._admitted = {holder}
            return True
        return False

    def _admit(self, processes: list[Process], table: dict[Process, _Status]) -> None:
        self._admitted.update(processes)
        for process in processes:
            self._ancestors.update(_ancestors(process, table))


def _statuses(folders: list[Path]) -> Iterator[tuple[Process, _Status]]:
    for folder in folders:
        with suppress(OSError):
            fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            if fields and fields[0] != b"Z":
                yield Process(int(folder.name), started=int(fields[19])), _Status(folder, parent=int(fields[1]))


def _ancestors(process: Process, table: dict[Process, _Status]) -> list[Process]:
    """Return a process's ancestors, without the sandbox's first process, which adopts every orphan."""
    by_pid = {each.pid: each for each in table}
    ancestors: list[Process] = []
    parent = by_pid.get(table[process].parent)
    while parent and parent not in ancestors:
        ancestors.append(parent)
        parent = by_pid.get(table[parent].parent)
    return ancestors[:-1]


def _socket_link(folder: Path, peer: tuple[str, int]) -> str:
    """Return what a descriptor of the client's socket links to in /proc. It is empty if the client has closed it."""
    client = _kernel_address(*peer)
    proxy = _kernel_address("127.0.0.1", PROXY_PORT)
    for table in ("tcp", "tcp6"):
        with suppress(OSError), open(folder / "net" / table) as rows:
            for fields in map(str.split, rows):
                if fields[1].endswith(client) and fields[2].endswith(proxy) and fields[9] != "0":
                    return f"socket:[{fields[9]}]"
    return ""


def _kernel_address(host: str, port: int) -> str:
    """Return an IPv4 address as the kernel's tables of sockets write it. Mapped to IPv6, it ends so too."""
    return f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"


def _holds(folder: Path, link: str) -> bool | None:
    """Whether the process has that socket open. `None` if its descriptors may not be read."""
    try:
        for descriptor in os.listdir(folder / "fd"):
            with suppress(FileNotFoundError):
                if os.readlink(folder / "fd" / descriptor) == link:
                    return True
    except PermissionError:
        return _holds_by_inode(folder, link)
    except OSError:
        return False
    return False


def _holds_by_inode(folder: Path, link: str) -> bool | None:
    """Whether a process with a subordinate id has that socket open. From Linux 5.14, its owner may read `fdinfo`."""
    try:
        names = os.listdir(folder / "fdinfo")
    except OSError:
        return None
    return any(f"socket:[{read_counters(folder / 'fdinfo' / name).get('ino:')}]" == link for name in names)
