"""One command under bubblewrap, from its start until all of its processes are gone."""

import asyncio
import json
import marshal
import os
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import Any

from clawtree.actors.relay import Relay
from clawtree.actors.sandbox.layout import ENV, drops_root
from clawtree.actors.sandbox.limits import Limiter, resource_limits
from clawtree.actors.sandbox.output import Output, memory_file, readable
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import PROXY_PORT, Command, Exit, Limit

START_TIMEOUT_S = 120
MAX_CONNECTIONS = 64


class SandboxProcess:
    """Call `run` from a thread that lives on: the kernel kills the sandbox when the thread that started it ends."""

    def __init__(self, command: Command, workdir: str, limiter: Limiter, settings: SandboxSettings) -> None:
        self._command = command
        self._workdir = workdir
        self._limiter = limiter
        self._settings = settings
        self._limit: Limit | None = None
        self._init_pid: int | None = None

    def stop(self, limit: Limit | None) -> None:
        self._limit = self._limit or limit
        if self._init_pid:
            with suppress(ProcessLookupError):
                os.kill(self._init_pid, signal.SIGKILL)
            self._init_pid = None

    async def run(self, bwrap: str, arguments: Sequence[str]) -> Exit:
        async with AsyncExitStack() as stack:
            channel, info, streams, process = self._spawn(bwrap, arguments, stack)
            output = streams.read()  # bubblewrap itself holds the pipes, so their end is the end of the sandbox.
            relay = None
            try:
                try:
                    await asyncio.wait_for(readable(channel), START_TIMEOUT_S)
                except TimeoutError:
                    raise Fault("sandbox", f"it did not start within {START_TIMEOUT_S} s") from None
                ready, descriptors, _, _ = socket.recv_fds(channel, 16, 1)
                if not ready:
                    complaint = (await output)[1].strip().splitlines()
                    raise Fault("sandbox", complaint[-1] if complaint else "bubblewrap failed without a message")
                init_pid = self._init_pid = json.loads(info.recv(4096))["child-pid"]
                if self._command.proxy:
                    listener = socket.socket(fileno=descriptors[0])
                    relay = await stack.enter_async_context(Relay(listener, self._command.proxy, MAX_CONNECTIONS))
                await self._watch(output, init_pid)
            finally:
                if not output.done():
                    process.kill() if self._init_pid is None else self.stop(None)
                self._init_pid = None
                stdout, stderr = await output
                process.wait()
            self._limit = self._limit or self._limiter.exceeded(init_pid)
            if complaint_from_launcher := channel.recv(4096):
                raise Fault("sandbox", complaint_from_launcher.decode())
            if process.returncode < 0 and self._limit != "memory":
                raise Fault("sandbox", f"bubblewrap was killed by signal {-process.returncode}")
            if relay and relay.failure:
                raise Fault("proxy", f"its replica could not be reached: {relay.failure}")
            return Exit(process.returncode, stdout, stderr, self._limit)

    def _spawn(
        self, bwrap: str, arguments: Sequence[str], stack: AsyncExitStack
    ) -> tuple[socket.socket, socket.socket, Output, subprocess.Popen[bytes]]:
        command = self._command
        port = PROXY_PORT if command.proxy else None
        rlimits = resource_limits(self._settings, own_user_namespace=not drops_root())
        # The command and its environment travel in a descriptor, where the host's `ps` does not show the key.
        order = marshal.dumps((list(command.argv), {**ENV, **command.env}, self._workdir, port, rlimits), 2)
        with ExitStack() as inherited:
            channel, inner_channel = socket.socketpair(type=socket.SOCK_SEQPACKET)
            info, inner_info = socket.socketpair()
            for ours, theirs in ((channel, inner_channel), (info, inner_info)):
                stack.enter_context(ours)
                inherited.enter_context(theirs)
            order_file, stdin = (inherited.enter_context(memory_file(data)) for data in (order, command.stdin))
            streams = Output(self._settings.output_mb, lambda: self.stop("output"), stack, inherited)
            passed = [inner_channel.fileno(), order_file.fileno()]
            process = subprocess.Popen(
                self._limiter.wrap([bwrap, "--info-fd", str(inner_info.fileno()), *arguments, *map(str, passed)]),
                stdin=stdin,
                stdout=streams.writing_ends[0],
                stderr=streams.writing_ends[1],
                pass_fds=[inner_info.fileno(), *passed],
                env={},
                cwd="/",
                start_new_session=True,
            )
        return channel, info, streams, process

    async def _watch(self, output: asyncio.Future[Any], init_pid: int) -> None:
        deadline = time.monotonic() + (self._command.timeout_s or float("inf"))
        while not output.done():
            if self._limit:
                self.stop(None)
            await asyncio.wait([output], timeout=self._limiter.poll_s)
            if not output.done() and not self._limit:
                self._limit = self._limiter.exceeded(init_pid) or ("time" if time.monotonic() > deadline else None)
