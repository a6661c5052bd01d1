"""A model folder behind a private endpoint: the `serve` job in a child process, which ends with its parent.

The child watches its own standard input, and does not use `tied_to_owner`. That would signal the whole process group at
once, Ray included, while `serve` has to stop its Ray in order and then remove the user's recorded calls.
"""

import asyncio
import logging
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import yaml

from clawtree.core.chat.client import Endpoint
from clawtree.core.errors import ClawtreeError, InputError
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.config.settings import RunSettings, Settings
from clawtree.jobs.plan.plan import prepare
from clawtree.jobs.reporting.terminal import show_log

START_S = 3600
STOP_S = 60
POLL_S = 0.25

log = logging.getLogger(__name__)


class LocalModel:
    """The child process that serves `model=DIR`. `serve` records every call, so the child removes its run folder."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._process: asyncio.subprocess.Process | None = None
        self._endpoint = Endpoint("")

    async def endpoint(self) -> Endpoint:
        """Start the server if it is not running, and return its endpoint once it answers."""
        if not self._process or self._process.returncode is not None:
            self._process = await self._start()
        for _ in range(int(START_S / POLL_S)):
            if self._process.returncode is not None:
                assert self._process.stdout
                message = (await self._process.stdout.read()).decode(errors="replace")
                kind = InputError if self._process.returncode == 2 else ClawtreeError
                raise kind(message or f"the server of model={self._settings.model} stopped as it started")
            with suppress(InputError):
                if await self._endpoint.models():
                    return self._endpoint
            await asyncio.sleep(POLL_S)
        raise ClawtreeError(f"model={self._settings.model} did not start within {START_S} s")

    async def close(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
            try:
                await asyncio.wait_for(self._process.wait(), STOP_S)
            except TimeoutError:
                self._process.kill()

    async def _start(self) -> asyncio.subprocess.Process:
        folder = Path(tempfile.mkdtemp(prefix="clawtree-model-"))
        key = secrets.token_hex(24)
        pipe = asyncio.subprocess.PIPE
        settings = replace(self._settings, run=RunSettings(dir=str(folder / "run")))
        (folder / "serve.yaml").write_text(yaml.safe_dump(asdict(settings)))
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            self._endpoint = Endpoint(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", key)
            argv = [sys.executable, "-P", "-m", __name__, str(folder), str(listener.fileno())]
            process = await asyncio.create_subprocess_exec(
                *argv, stdin=pipe, stdout=pipe, pass_fds=[listener.fileno()], start_new_session=True
            )
        log.debug("Process %d serves the model at %s", process.pid, self._endpoint.url)
        assert process.stdin
        process.stdin.write(f"{key}\n".encode())
        return process


def _serve(folder: Path, listener: socket.socket) -> None:
    """Run the child. Standard input brings the key and ends with the parent; standard output takes back an error."""

    def follow_parent() -> None:
        while os.read(0, 1):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    key = sys.stdin.readline().strip()
    errors = os.dup(1)
    os.dup2(2, 1)
    listener.set_inheritable(False)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    show_log()
    try:
        threading.Thread(target=follow_parent, daemon=True).start()
        with suppress(KeyboardInterrupt), prepare("serve", load_settings(folder / "serve.yaml")) as plan:
            from clawtree.jobs.serving import run_server

            run_server(plan, listener, key, None)
    except ClawtreeError as error:
        os.write(errors, str(error).encode(errors="replace")[:4000])
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
