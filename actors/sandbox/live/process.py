"""One command in a container, from its order to its `Exit`."""

import asyncio
import errno
import math
import os
import signal
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from clawtree.actors.sandbox.limits.clock import CommandClock
from clawtree.actors.sandbox.live.channel import Call, ContainerKilled, Refused, entries_of
from clawtree.actors.sandbox.live.container import LiveContainer
from clawtree.actors.sandbox.live.streams import Stream
from clawtree.actors.sandbox.output import KEPT_OUTPUT_BYTES, memory_file, readable
from clawtree.actors.sandbox.relay import Relay, relay_to
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import BREAKING_LIMITS, PROXY_PORT, Command, Exit, Files, Limit

POLL_EVERY_S = 0.5
STOP_TIMEOUT_S = 120
KILLED = 128 + signal.SIGKILL
NOT_STARTED = 126


class Ids(NamedTuple):
    uid: int
    gid: int
    groups: Sequence[int] = ()


@dataclass(frozen=True)
class Order:
    """How a container runs a command, beyond the `Command`'s own streams, proxy and time limit."""

    argv: Sequence[str]
    variables: Mapping[str, str]
    """The whole environment."""
    workdir: str
    user: Ids
    seccomp: bytes
    rlimits: Sequence[tuple[str, int]] = ()
    privileged: bool = True
    """Whether root, and programs such as sudo, have Docker's default capabilities. Otherwise there are none."""
    folders: Mapping[str, Files] = field(default_factory=dict)
    """The folders that only this command sees, in a container that is guarded."""
    ends_all: bool = False
    """Whether the end of its first process ends every process in the container."""
    output_mb: float = math.inf
    on_output: Callable[[bytes], object] = lambda _: None
    """A function that gets all that it prints."""
    in_background: bool = False
    """Whether it is an entry point, which is not the agent's doing, and whose output is read at leisure."""


class Process:
    """One command. `stop` may be called at any time, also before `run`."""

    def __init__(self, command: Command) -> None:
        self.launched = asyncio.Event()
        """Set once the program of a command in the background runs."""
        self._command = command
        self._limit: Limit | None = None
        self._call: Call | None = None
        self._stopped_at: float | None = None
        self._streams: list[Stream] = []
        self._printed = 0
        self._clock: CommandClock | None = None
        self._processes: Callable[[], list[Path]] = list

    def running_s(self) -> float:
        if self._clock is None:
            return 0.0
        try:
            return self._clock.read(self._processes())
        except OSError:
            return self._clock.read([])

    def output(self) -> str:
        """Return the end of both of its streams so far."""
        for stream in self._streams:
            stream.flush()
        return "".join(stream.text for stream in self._streams)

    def stop(self, limit: Limit | None) -> None:
        """Kill the command, and note the limit that is the reason unless an earlier one is noted."""
        self._limit = self._limit or limit
        if self._call and self._stopped_at is None:
            self._stopped_at = time.monotonic()
            self._call.stop()

    async def run(self, container: LiveContainer, order: Order) -> Exit:
        """Run the command until its first process has ended."""
        if self._limit:
            return Exit(KILLED, "", "", self._limit)
        try:
            return await self._run(container, order)
        except ContainerKilled as loss:
            return Exit(KILLED, "", "", await container.blame(loss))
        except Refused as refusal:
            return self.not_started(container, refusal)
        finally:
            self._call = None
            container.is_touched = container.is_touched or not order.in_background
            for stream in self._streams:
                container.drain(stream, discard=not order.in_background)

    def not_started(self, container: LiveContainer, refusal: OSError) -> Exit:
        """Return the result of a command that could not start. Raise `Fault` if no earlier command can be to blame."""
        message = f"{self._command.argv[0]} cannot be started: {refusal.args[-1]}"
        if not container.is_touched:
            raise Fault("sandbox", message) from None
        return Exit(NOT_STARTED, "", message, "processes" if refusal.errno == errno.EAGAIN else None)

    async def _run(self, container: LiveContainer, order: Order) -> Exit:
        async with AsyncExitStack() as stack:
            relay = await self._open_relay(container, stack)
            oom_kills = container.meter.oom_kills()
            launching, until_launched = socket.socketpair()
            stack.enter_context(launching)
            with until_launched:
                call = stack.enter_context(self._send(container, order, until_launched))
            try:
                if order.in_background:
                    await self._wait_in_background(call, launching)
                else:
                    launching.close()
                    await self._watch(call, container)
            except asyncio.CancelledError:
                call.stop()
                with suppress(Fault, OSError):
                    await call.reply()
                raise
            code, _ = await call.reply()
            for stream in self._streams:
                stream.flush()
            if self._limit not in BREAKING_LIMITS:  # A command may have run out of time because it lost a process.
                exceeded = container.meter.exceeded()
                self._limit = self._limit or exceeded
            if code == -signal.SIGKILL and container.meter.oom_kills() > oom_kills:
                self._limit = self._limit or "memory"
            if relay and relay.failure:
                raise Fault("proxy", f"its replica could not be reached: {relay.failure}")
            stdout, stderr = (stream.text for stream in self._streams)
            code = 128 - code if code < 0 else code
            return Exit(code, stdout, stderr, self._limit, refused_caller=bool(relay and relay.has_refused))

    async def _open_relay(self, container: LiveContainer, stack: AsyncExitStack) -> Relay | None:
        if not self._command.proxy:
            return None
        _, (descriptor,) = await container.ask("listen", port=PROXY_PORT)
        listener = socket.socket(fileno=descriptor)
        relay = relay_to(self._command.proxy, listener, self._command.any_caller, container.meter.processes)
        return await stack.enter_async_context(relay)

    def _send(self, container: LiveContainer, order: Order, until_launched: socket.socket) -> Call:
        def count(data: bytes) -> None:
            order.on_output(data)
            self._printed += len(data)
            if self._printed > order.output_mb * (1 << 20):
                self.stop("output")

        folders = {path: entries_of(files) for path, files in order.folders.items()}
        arguments = {
            "argv": list(order.argv),
            "env": dict(order.variables),
            "workdir": order.workdir,
            "user": (order.user.uid, order.user.gid, list(order.user.groups)),
            "rlimits": list(order.rlimits),
            "seccomp": order.seccomp,
            "privileged": order.privileged,
            "ends_all": order.ends_all,
            "folders": {path: entries for path, (entries, _) in folders.items()},
        }
        content = [data for _, content in folders.values() for data in content]
        with ExitStack() as sent:
            descriptors = [sent.enter_context(memory_file(self._command.stdin)).fileno()]
            for whole in (self._command.whole_output, False):
                stream = Stream(count, int(order.output_mb) << 20 if whole else KEPT_OUTPUT_BYTES)
                stream.in_background = order.in_background
                sent.callback(os.close, stream.writing_end)
                descriptors.append(stream.writing_end)
                self._streams.append(stream)
            self._call = container.call("run", arguments, content, [*descriptors, until_launched.fileno()])
        since = time.clock_gettime(time.CLOCK_BOOTTIME)
        self._processes = lambda: _started_since(since, container.meter.processes())
        self._clock = CommandClock()
        return self._call

    async def _wait_in_background(self, call: Call, launching: socket.socket) -> None:
        """Wait for the reply. `launching` ends when the program starts, or after the reply that it could not."""
        await readable(launching)
        if not call.has_reply():
            self.launched.set()
            await readable(call.socket)

    async def _watch(self, call: Call, container: LiveContainer) -> None:
        """Enforce the limits until the reply is there."""
        timeout_s = self._command.timeout_s or math.inf
        deadline = time.monotonic() + timeout_s
        while True:
            if self._limit:
                self.stop(None)
            with suppress(TimeoutError):
                return await asyncio.wait_for(readable(call.socket), POLL_EVERY_S)
            self._limit = self._limit or container.meter.exceeded()
            if not self._limit and time.monotonic() > deadline:
                deadline = time.monotonic() + timeout_s - self.running_s()
                if deadline <= time.monotonic():
                    self._limit = "time"
            if self._stopped_at and time.monotonic() > self._stopped_at + STOP_TIMEOUT_S:
                raise ContainerKilled("sandbox", f"its command did not stop within {STOP_TIMEOUT_S} s")


def _started_since(boot_time_s: float, processes: list[Path]) -> list[Path]:
    """Return the processes that are no older than a command. The waits of the others are not its own."""
    first_tick = int(boot_time_s * os.sysconf("SC_CLK_TCK")) - 1
    young = []
    for process in processes:
        with suppress(OSError, IndexError):
            if int((process / "stat").read_bytes().rpartition(b")")[2].split()[19]) >= first_tick:
                young.append(process)
    return young
