"""Connecting this process's terminal to a shell in a sandbox of any kind.

A sandbox's only way out is its port for the proxy. So `shell_agent.py` calls that port from inside, and this side
listens in the proxy's place.
"""

import asyncio
import os
import secrets
import shutil
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from clawtree.bench.tasks.task import Task
from clawtree.core.errors import ClawtreeError
from clawtree.core.sandboxing import PROXY_PORT, PYTHON, Command, Exit, Sandboxes

_CHUNK = 1 << 16
_RUN_SCRIPT = ["sh", "-c", 'exec "$(command -v bash || echo sh)" -s']


async def open_shell(sandboxes: Sandboxes, sandbox_id: str, task: Task) -> int:
    """Run a shell as the task's agent, and return its exit code. Without a terminal, standard input is its script."""
    as_agent = Command(_RUN_SCRIPT, resumes=True, user=task.phase.user, network=task.phase.network)
    if sys.stdin.isatty():
        result = await _run_in_terminal(sandboxes, sandbox_id, as_agent)
    else:
        result = await sandboxes.run(sandbox_id, replace(as_agent, stdin=sys.stdin.buffer.read(), whole_output=True))
        print(result.stdout, end="")
        print(result.stderr, end="", file=sys.stderr)
    if result.limit:
        raise ClawtreeError(f"the shell went past its sandbox's limit on {result.limit}")
    return result.code


async def _run_in_terminal(sandboxes: Sandboxes, sandbox_id: str, as_agent: Command) -> Exit:
    token = secrets.token_hex(16).encode()  # Any user of this machine can reach the port.

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            if secrets.compare_digest(await reader.readexactly(len(token)), token):
                server.close()
                await _carry(reader, writer)

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    size = shutil.get_terminal_size()
    source = Path(__file__).with_name("shell_agent.py").read_text()
    command = replace(
        as_agent,
        argv=[PYTHON, "-I", "-S", "-c", source, *map(str, (PROXY_PORT, size.lines, size.columns))],
        env={"TERM": os.environ.get("TERM", "dumb")},
        stdin=token,
        proxy=server.sockets[0].getsockname(),
        any_caller=True,
    )
    with closing(server), _raw_terminal():
        result = await sandboxes.run(sandbox_id, command)
        if server.is_serving():
            raise ClawtreeError(f"the shell did not start: {result.stderr.strip()[-500:]}")
    return result


async def _carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Send what is typed, and show what comes back until the shell has ended its side."""
    loop = asyncio.get_running_loop()

    def send_keys() -> None:
        with suppress(OSError):
            if keys := os.read(sys.stdin.fileno(), _CHUNK):
                return writer.write(keys)
        writer.close()  # The terminal has hung up.

    loop.add_reader(sys.stdin, send_keys)
    try:
        while data := await reader.read(_CHUNK):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    finally:
        loop.remove_reader(sys.stdin)


@contextmanager
def _raw_terminal() -> Iterator[None]:
    """Pass every key on, Ctrl-C included."""
    before = termios.tcgetattr(sys.stdin)
    tty.setraw(sys.stdin, termios.TCSADRAIN)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)
