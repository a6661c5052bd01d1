"""One command in a started container: the owner's side of the exchange with init.py."""

import asyncio
import marshal
import os
import socket
import struct
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path

from clawtree.actors.sandbox.bubblewrap.layout import command_variables
from clawtree.actors.sandbox.bubblewrap.process import START_TIMEOUT_S
from clawtree.actors.sandbox.docker.host_python import host_python
from clawtree.actors.sandbox.limits.cgroups import cgroups_of
from clawtree.actors.sandbox.limits.limiter import cgroup_limit_reached, resource_limits
from clawtree.actors.sandbox.limits.oom import OomNotifications
from clawtree.actors.sandbox.limits.syscall_filter import syscall_filter
from clawtree.actors.sandbox.output import Output, memory_file, readable
from clawtree.actors.sandbox.relay import relay_to
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import BREAKING_LIMITS, PROXY_PORT, PYTHON, Command, Exit, Limit

STOP_TIMEOUT_S = 120
POLL_EVERY_S = 0.5


class NotStarted(Fault):
    """The command never ran."""


class ContainerKilled(Fault):
    """The container's first process died while the command ran."""


class ContainerProcess:
    """One command in a container: it sends init.py the command, watches the limits, and returns the exit code."""

    def __init__(
        self,
        command: Command,
        workdir: str,
        variables: Mapping[str, str],
        user: tuple[int, int],
        settings: SandboxSettings,
    ) -> None:
        """`variables` are the image's and the task's."""
        self._command = command
        self._settings = settings
        self._limit: Limit | None = None
        self._channel: socket.socket | None = None
        self._stopped_at: float | None = None
        self._cgroup: Path | None = None
        env = command_variables(variables, command.env)
        argv = list(command.argv)
        if argv[0] == PYTHON:
            argv = [*host_python().argv, *argv[1:]]
        port = PROXY_PORT if command.proxy else None
        rlimits = resource_limits(settings, own_user_namespace=False)
        self._order = marshal.dumps((argv, env, workdir, port, rlimits, syscall_filter(), user), 2)

    def processes(self) -> list[Path]:
        """Return the container's processes, as folders of /proc."""
        cgroup = self._cgroup  # Other threads call this.
        members = (cgroup / "cgroup.procs").read_text().split() if cgroup else []
        return [Path("/proc", pid) for pid in members]

    def stop(self, limit: Limit | None) -> None:
        self._limit = self._limit or limit
        if self._channel and self._stopped_at is None:
            self._stopped_at = time.monotonic()
            with suppress(OSError):
                self._channel.send(b"stop")

    async def run(self, channel: socket.socket) -> Exit:
        self._channel = None
        self._stopped_at = None
        async with AsyncExitStack() as stack:
            if notifications := _v1_notifications(channel):
                stack.callback(notifications.close)
            with ExitStack() as sent:
                streams = Output(
                    self._settings.output_mb, self._command.whole_output, lambda: self.stop("output"), stack, sent
                )
                files = [sent.enter_context(memory_file(data)).fileno() for data in (self._order, self._command.stdin)]
                socket.send_fds(channel, [b"run"], [*files, *streams.writing_ends])
            output = streams.read()
            stack.push_async_callback(_abandon, output)
            await asyncio.wait_for(readable(channel), START_TIMEOUT_S)
            ready, descriptors, _, _ = socket.recv_fds(channel, 16, 3)
            if not ready:
                raise NotStarted("sandbox", "its container ended as it started")
            listener = socket.socket(fileno=descriptors.pop()) if self._command.proxy else None
            for descriptor in descriptors:
                stack.callback(os.close, descriptor)
            cgroups = [Path(f"/proc/self/fd/{descriptor}") for descriptor in descriptors]
            self._cgroup = cgroups[-1]
            stack.callback(setattr, self, "_cgroup", None)
            relay = None
            if listener and self._command.proxy:
                relay = await stack.enter_async_context(
                    relay_to(self._command.proxy, listener, self._command.any_caller, self.processes)
                )
            self._channel = channel
            report = await self._watch(channel, memory=cgroups[0], pids=cgroups[-1], notifications=notifications)
            if not report:
                raise ContainerKilled("sandbox", "its container was killed")
            if not report.isdigit():
                raise NotStarted("sandbox", report.decode())
            if relay and relay.failure:
                raise Fault("proxy", f"its replica could not be reached: {relay.failure}")
            stdout, stderr = await asyncio.wait_for(output, STOP_TIMEOUT_S)
            return Exit(int(report), stdout, stderr, self._limit, refused_caller=bool(relay and relay.has_refused))

    async def _watch(
        self, channel: socket.socket, memory: Path, pids: Path, notifications: OomNotifications | None
    ) -> bytes:
        """Enforce the limits until the container reports, and return that report. It is empty if the container died."""
        deadline = time.monotonic() + (self._command.timeout_s or float("inf"))
        while True:
            if self._limit:
                self.stop(None)
            report = None
            with suppress(TimeoutError):
                await asyncio.wait_for(readable(channel), POLL_EVERY_S)
                report = channel.recv(4096)
            if report == b"":
                return report
            try:
                if self._limit not in BREAKING_LIMITS:  # A command may have run out of time because it lost a process.
                    exceeded = cgroup_limit_reached(memory, pids, self._settings.processes, notifications)
                    self._limit = self._limit or exceeded
            except KeyError:
                raise Fault("sandbox", "its container's cgroups cannot be read") from None
            if report is not None:
                return report
            if not self._limit and time.monotonic() > deadline:
                self._limit = "time"
            if self._stopped_at and time.monotonic() > self._stopped_at + STOP_TIMEOUT_S:
                raise Fault("sandbox", f"its container did not stop within {STOP_TIMEOUT_S} s")


def _v1_notifications(channel: socket.socket) -> OomNotifications | None:
    """Subscribe to the OOM notifications of the container at the channel's other end.

    There are none under cgroup v2, or where its cgroups are out of sight, as from inside another container.
    """
    pid, _, _ = struct.unpack("3i", channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    with suppress(OSError, KeyError):
        return OomNotifications(cgroups_of(pid)["memory"])
    return None


async def _abandon(output: asyncio.Future[list[str]]) -> None:
    output.cancel()
    await asyncio.gather(output, return_exceptions=True)
