"""One vLLM server process, which dies with its owner.

Its control routes take no key, so it listens only on a socket in a private folder, which no sandbox sees.
"""

import asyncio
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp
import orjson

from clawtree.actors.engine.vllm.launch import WORKER_MODULE
from clawtree.actors.sandbox import scratch
from clawtree.core.errors import ClawtreeError, EngineLost, Fault

START_TIMEOUT_S = 3600
HEALTH_TIMEOUT_S = 120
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


class VllmServer:
    def __init__(self, launcher: Launcher) -> None:
        self._folder = scratch.private_folder(Path("/tmp"))  # Socket paths must be short.
        socket, self._log = self._folder / "http", self._folder / "log"
        self._kept_words = "it left no log"
        shutil.copy(Path(__file__).with_name("worker.py"), self._folder / f"{WORKER_MODULE}.py")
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
        connector = aiohttp.UnixConnector(str(socket), limit=0, force_close=True)
        self._session = aiohttp.ClientSession("http://vllm", connector=connector, timeout=aiohttp.ClientTimeout())

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    async def healthy(self) -> bool:
        with suppress(aiohttp.ClientError, RuntimeError, TimeoutError):
            async with asyncio.timeout(HEALTH_TIMEOUT_S), self._session.get("/health") as response:
                return response.ok
        return False

    async def wait_until_up(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(START_TIMEOUT_S):
                while self.alive:
                    if await self.healthy():
                        return
                    await asyncio.sleep(0.5)
        raise ClawtreeError(f"vLLM did not start: {self.last_words()}")

    async def post(self, route: str, body: object = None, **query: str) -> Any:
        try:
            request = self._session.post(
                route, data=orjson.dumps(body), params=query, headers={"content-type": "application/json"}
            )
            async with request as response:
                data = await response.read()
        except (aiohttp.ClientError, RuntimeError) as error:  # The second from a session that was closed.
            raise EngineLost("engine", f"vLLM is gone ({type(error).__name__}): {self.last_words()}") from None
        if not response.ok:
            detail = f"vLLM answered {route} with {response.status}: {data[:600].decode(errors='replace')}"
            raise (EngineLost if response.status >= 500 else Fault)("engine", detail)
        return orjson.loads(data) if data and response.content_type == "application/json" else None

    async def on_workers(self, method: str, *arguments: str) -> list[Any]:
        answer = await self.post("/collective_rpc", {"method": method, "args": arguments})
        return answer["results"] if answer else []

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
        await self._session.close()
        scratch.remove(self._folder)
