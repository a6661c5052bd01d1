"""One command under bubblewrap, from its start until all of its processes are gone.

1. `_spawn` starts bubblewrap, which runs launcher.py in the new namespaces.
2. The launcher answers on a socket, the channel, with the proxy's listening socket. Then it becomes the command.
3. `_watch` enforces the limits until the output pipes close. bubblewrap itself holds them, so their end is the end
   of every process in the sandbox.
"""

import asyncio
import json
import marshal
import math
import os
import signal
import socket
import subprocess
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from clawtree.actors.sandbox.bubblewrap.ids import keeper_command
from clawtree.actors.sandbox.bubblewrap.layout import drops_root
from clawtree.actors.sandbox.limits.alarms import CgroupAlarms, WatchdogAlarms
from clawtree.actors.sandbox.limits.clock import CommandClock
from clawtree.actors.sandbox.limits.limiter import Limiter, resource_limits
from clawtree.actors.sandbox.limits.syscall_filter import syscall_filter
from clawtree.actors.sandbox.limits.watchdog import processes_of
from clawtree.actors.sandbox.network.gateway import Gateway
from clawtree.actors.sandbox.output import Output, memory_file, readable
from clawtree.actors.sandbox.relay import relay_to
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import BREAKING_LIMITS, PROXY_PORT, Command, Exit, Limit

START_TIMEOUT_S = 120
LEAST_SLEEP_S = 0.05


@dataclass
class Launch:
    """How bubblewrap is started for one command."""

    program: str
    arguments: Sequence[str]
    plan: dict[str, Any] | None = None
    """The plan of keeper/view.py, if that must come first."""
    cores: Sequence[int] = ()
    gateway: Gateway | None = None
    """The network that the sandbox is attached to before its command starts."""


class SandboxProcess:
    """One bubblewrap process with its command.

    Call `run` from a thread that lives on: the kernel kills the sandbox when the thread that started it ends.
    """

    def __init__(
        self, command: Command, workdir: str, alarms: CgroupAlarms | WatchdogAlarms, settings: SandboxSettings
    ) -> None:
        self._command = command
        self._workdir = workdir
        self._alarms = alarms
        self._settings = settings
        self._limit: Limit | None = None
        self._init_pid: int | None = None
        self._clock: CommandClock | None = None

    @property
    def cancelled(self) -> Exit | None:
        """The result of a command that was stopped before its start."""
        if self._limit:
            return Exit(128 + signal.SIGKILL, "", "", self._limit)
        return None

    def processes(self) -> list[Path]:
        return processes_of(self._init_pid)

    def running_s(self) -> float:
        if self._clock is None:
            return 0.0
        try:
            return self._clock.read(self.processes())
        except OSError:
            return self._clock.read([])

    def stop(self, limit: Limit | None) -> None:
        """Kill the sandbox, and note the limit that is the reason unless an earlier one is noted."""
        self._limit = self._limit or limit
        if self._init_pid:
            with suppress(ProcessLookupError):
                os.kill(self._init_pid, signal.SIGKILL)
            self._init_pid = None

    async def run(self, launch: Launch, limiter: Limiter, on_start: Callable[[], None]) -> Exit:
        """Run the command to its end. `on_start` is called once the sandbox is up and the command's clock runs."""
        async with AsyncExitStack() as stack:
            channel, info, streams, process = self._spawn(launch, limiter, stack)
            output = streams.read()
            relay = None
            try:
                descriptors = await _wait_for_launcher(channel, output)
                launch_errors, *listeners = (stack.enter_context(socket.socket(fileno=each)) for each in descriptors)
                init_pid = _reported_init(info)
                self._init_pid = init_pid
                if not init_pid:
                    raise Fault("sandbox", "bubblewrap did not name its first process")
                info.close()
                if launch.gateway:
                    await launch.gateway.attach(init_pid)
                channel.close()
                self._clock = CommandClock()
                on_start()
                if self._command.proxy:
                    relay = await stack.enter_async_context(
                        relay_to(self._command.proxy, listeners[0], self._command.any_caller, self.processes)
                    )
                await self._watch(output, process, limiter, init_pid)
            finally:
                if not output.done():
                    if not info.closed:  # Until it has started, the sandbox would outlive bubblewrap.
                        with suppress(ProcessLookupError):
                            os.killpg(process.pid, signal.SIGKILL)
                        self._init_pid = _reported_init(info)
                    self.stop(None)
                self._init_pid = None
                stdout, stderr = await output
                while process.poll() is None:  # It has closed its files, and may still wait for a core.
                    await asyncio.sleep(0.002)
            if self._limit not in BREAKING_LIMITS:  # A command may have run out of time because it lost a process.
                exceeded = limiter.exceeded(init_pid)
                self._limit = self._limit or exceeded
            if launch_error := launch_errors.recv(4096):
                raise Fault("sandbox", launch_error.decode())
            if process.returncode < 0 and self._limit != "memory":
                raise Fault("sandbox", f"bubblewrap was killed by signal {-process.returncode}")
            if launch.gateway:
                launch.gateway.require_alive()
            if relay and relay.failure:
                raise Fault("proxy", f"its replica could not be reached: {relay.failure}")
            return Exit(
                process.returncode, stdout, stderr, self._limit, refused_caller=bool(relay and relay.has_refused)
            )

    def _spawn(
        self, launch: Launch, limiter: Limiter, stack: AsyncExitStack
    ) -> tuple[socket.socket, IO[bytes], Output, subprocess.Popen[bytes]]:
        """Start bubblewrap. Return the channel, the file in which it names its child, its output, and the process."""
        command = self._command
        port = PROXY_PORT if command.proxy else None
        rlimits = resource_limits(self._settings, own_user_namespace=not drops_root())
        # The command and its environment travel in a descriptor, where the host's `ps` does not show the key.
        details = (self._workdir, port, rlimits, list(launch.cores), bool(launch.gateway))
        order = marshal.dumps((list(command.argv), dict(command.env), *details), 2)
        with ExitStack() as inherited:
            channel, inner_channel = socket.socketpair(type=socket.SOCK_SEQPACKET)
            stack.enter_context(channel)
            inherited.enter_context(inner_channel)
            # Not a pipe: writing to that of a dead owner kills bubblewrap, whose child then waits for it forever.
            info = stack.enter_context(memory_file(b""))
            order_file = inherited.enter_context(memory_file(order))
            stdin = inherited.enter_context(memory_file(command.stdin))
            streams = Output(
                self._settings.output_mb, command.whole_output, lambda: self.stop("output"), stack, inherited
            )
            passed = [inner_channel.fileno(), order_file.fileno()]
            seccomp_program = syscall_filter(in_cgroup=bool(limiter.events))
            seccomp = inherited.enter_context(memory_file(seccomp_program)).fileno()
            descriptors = [info.fileno(), seccomp, *passed]
            argv = [launch.program, "--info-fd", str(info.fileno()), "--seccomp", str(seccomp), *launch.arguments]
            if launch.plan:
                descriptors.append(inherited.enter_context(memory_file(marshal.dumps(launch.plan, 2))).fileno())
                argv = keeper_command("view", str(descriptors[-1]), *argv)
            process = subprocess.Popen(
                limiter.wrap([*argv, *map(str, passed)]),
                stdin=stdin,
                stdout=streams.writing_ends[0],
                stderr=streams.writing_ends[1],
                pass_fds=descriptors,
                env={},
                cwd="/",
                start_new_session=True,
            )
        return channel, info, streams, process

    async def _watch(
        self, output: asyncio.Future[Any], process: subprocess.Popen[bytes], limiter: Limiter, init_pid: int
    ) -> None:
        """Check the limits at each alarm, until the command ends or passes one. Return once its pipes are closed."""
        alarm = asyncio.Event()
        loop = asyncio.get_running_loop()
        output.add_done_callback(lambda _: alarm.set())
        timeout_s = self._command.timeout_s or math.inf
        deadline = loop.time() + timeout_s
        with self._alarms.listening(alarm, limiter.events):
            while not self._limit:
                timer = loop.call_at(min(deadline, loop.time() + self._alarms.poll_every_s), alarm.set)
                await alarm.wait()
                timer.cancel()
                alarm.clear()
                process.send_signal(signal.SIGCONT)  # A frozen bubblewrap would hold the pipes for ever.
                if output.done() or process.poll() is not None:  # It is not late because this loop is.
                    break
                self._limit = self._limit or limiter.exceeded(init_pid)
                if not self._limit and loop.time() >= deadline:
                    left_s = timeout_s - self.running_s()
                    if left_s <= 0:
                        self._limit = "time"
                    deadline = loop.time() + max(left_s, LEAST_SLEEP_S)
        killed = (process.poll() or 0) < 0
        if (process.returncode is None or killed) and not output.done():
            self.stop(None)
        self._init_pid = None
        process.send_signal(signal.SIGCONT)
        await asyncio.wait([output])


async def _wait_for_launcher(channel: socket.socket, output: asyncio.Future[list[str]]) -> list[int]:
    """Return the sockets that the launcher hands out: one for its errors, and the proxy's port if it opened that."""
    try:
        await asyncio.wait_for(readable(channel), START_TIMEOUT_S)
    except TimeoutError:
        raise Fault("sandbox", f"it did not start within {START_TIMEOUT_S} s") from None
    ready, descriptors, _, _ = socket.recv_fds(channel, 16, 2)
    if not ready:
        _, stderr = await output
        lines = stderr.strip().splitlines()
        raise Fault("sandbox", lines[-1] if lines else "bubblewrap failed without a message")
    return descriptors


def _reported_init(info: IO[bytes]) -> int | None:
    """Return the pid of the sandbox's first process, or `None` if bubblewrap has not named it.

    bubblewrap names its child before it lets that run, and so before that leaves its process group.
    """
    with suppress(ValueError):
        return int(json.loads(os.pread(info.fileno(), 4096, 0))["child-pid"])
    return None
