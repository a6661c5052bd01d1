"""One vLLM server process, which dies with its owner.

Its control routes take no key, so it listens only on a socket in a private folder, which no sandbox sees.
"""

import asyncio
import re
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from clawtree.actors.engine.vllm.client import START_TIMEOUT_S, VllmClient
from clawtree.actors.engine.vllm.launch import MODEL_NAME
from clawtree.actors.runtime import temp_folders
from clawtree.core.errors import ClawtreeError

# The whole process group ends when the server does, and when the owner's end of the pipe closes. The reader
# is a grandchild, because Ray kills a dying actor's own children.
_TETHER = """
exec 3<&0
(trap '' TERM; read _ <&3; kill -TERM 0; sleep 5; kill -KILL 0) &
trap : TERM
"$@" </dev/null 3<&-
kill -KILL 0
"""
_LOG_TAIL_BYTES = 64 << 10
_ERROR = re.compile(r"\b(\w*(Error|Exception)|error): .*(\n.*Value error.*)?")
_NOTICE = re.compile(r"\b(INFO|WARNING)\b")

Launcher = Callable[[Path, Path], tuple[Sequence[str], Mapping[str, str]]]
"""From the private folder and the socket to the command and its environment."""


class VllmServer(VllmClient):
    model_name = MODEL_NAME

    def __init__(self, launcher: Launcher) -> None:
        self._folder = temp_folders.private_folder(Path("/tmp"))  # Socket paths must be short.
        socket, self._log = self._folder / "http", self._folder / "log"
        self._kept_words = "it left no log"
        command, environment = launcher(self._folder, socket)
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, "vllm", *command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environment,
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
                        return
                    await asyncio.sleep(0.5)
        raise ClawtreeError(f"vLLM did not start: {self.last_words()}")

    def last_words(self) -> str:
        """The first error in the end of its log is the cause of the others."""
        with suppress(OSError), self._log.open("rb") as log:
            log.seek(max(self._log.stat().st_size - _LOG_TAIL_BYTES, 0))
            text = log.read().decode(errors="replace").strip()
            error = _ERROR.search("\n".join(line for line in text.splitlines() if not _NOTICE.search(line)))
            return " ".join((error[0] if error else text.rpartition("\n")[2]).split())[:600]
        return self._kept_words

    async def close(self) -> None:
        assert self._process.stdin is not None
        self._kept_words = self.last_words()
        self._process.stdin.close()
        await asyncio.to_thread(self._process.wait)
        await super().close()
        temp_folders.remove(self._folder)
