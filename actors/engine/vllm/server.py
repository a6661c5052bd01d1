"""One vLLM server process, which dies with its owner.

Its control routes take no key, so it listens only on a socket in a private folder, which no sandbox sees.
"""

import asyncio
import copy
import logging
import os
import re
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from clawtree.actors.engine.protocol import EngineRole
from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.engine.vllm import launch
from clawtree.actors.engine.vllm.client import START_TIMEOUT_S, VllmClient
from clawtree.actors.model_files.local import Compute
from clawtree.actors.runtime import temp_folders
from clawtree.actors.runtime.children import tied_to_owner
from clawtree.core.errors import ClawtreeError

_LOG_TAIL_BYTES = 64 << 10
_ERROR = re.compile(r"\b(\w*(Error|Exception)|error): .*(\n.*Value error.*)?")
_NOTICE = re.compile(r"\b(INFO|WARNING)\b")

log = logging.getLogger(__name__)


class VllmServer(VllmClient):
    """A server that Clawtree has started. Its log is `/tmp/clawtree-*/log` while it runs."""

    model_name = launch.MODEL_NAME

    def __init__(self, model: Path, settings: EngineSettings, compute: Compute, role: EngineRole) -> None:
        self._folder = temp_folders.private_folder(Path("/tmp"))  # Socket paths must be short.
        self._log = self._folder / "log"
        self._final_reason = "it left no log"
        socket = self._folder / "http"
        logged = copy.copy(settings)  # `replace` would read a user's engine file, which this node may lack.
        logged.args = None  # The user's own arguments may hold a key.
        shown = launch.command(model, socket, logged, compute, role)
        log.debug("Starting vLLM, with its log in %s: %s", self._log, shlex.join(shown))
        with self._log.open("wb") as output:
            self._process = subprocess.Popen(
                tied_to_owner(launch.command(model, socket, settings, compute, role)),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=launch.environment(self._folder, settings, compute, role),
                cwd=self._folder,
                start_new_session=True,
            )
        super().__init__(f"unix:{socket}")

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    async def wait_until_up(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(START_TIMEOUT_S):
                while self.alive:
                    if await self.healthy():
                        log.debug("vLLM is up")
                        return
                    await asyncio.sleep(0.5)
        raise ClawtreeError(f"vLLM did not start: {self.failure_reason()}")

    def failure_reason(self) -> str:
        """Return the first error in the end of the log, which is the cause of the others."""
        with suppress(OSError), self._log.open("rb") as file:
            file.seek(max(self._log.stat().st_size - _LOG_TAIL_BYTES, 0))
            text = file.read().decode(errors="replace").strip()
            error = _ERROR.search("\n".join(line for line in text.splitlines() if not _NOTICE.search(line)))
            reason = error[0] if error else text.rpartition("\n")[2]
            return " ".join(reason.split())[:600]
        return self._final_reason

    async def close(self) -> None:
        assert self._process.stdin is not None
        self._final_reason = self.failure_reason()
        was_running = self.alive
        self._process.stdin.close()
        await asyncio.to_thread(self._process.wait)
        if was_running:
            with suppress(ProcessLookupError):  # Its workers must not hold the GPU while a replacement starts.
                os.killpg(self._process.pid, signal.SIGKILL)
        await super().close()
        temp_folders.remove(self._folder)
