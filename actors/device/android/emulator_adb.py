"""The adb server of a node's emulators."""

import asyncio
import os
import socket
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from clawtree.actors.device.android.adb import AdbServer, find_adb
from clawtree.actors.runtime.children import tied_to_owner
from clawtree.core.errors import Fault, InputError


class OwnAdbServer:
    """A private adb server, with its own key. It leaves the machine's phones and their server alone."""

    def __init__(self, timeout_s: float) -> None:
        self._program = find_adb()
        self._timeout_s = timeout_s
        self._starting = asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None
        self._ready: tuple[AdbServer, str] | None = None

    async def running(self) -> tuple[AdbServer, str]:
        """Start the server if it is not running. Returns it with its key, which the emulators must trust."""
        async with self._starting:
            if not (self._ready and self._process and self._process.returncode is None):
                await self.close()
                with tempfile.TemporaryDirectory(prefix="clawtree-adb-") as home:
                    self._ready = await self._start(Path(home))
            return self._ready

    async def close(self) -> None:
        process = self._process
        self._process = None
        self._ready = None
        if process and process.stdin:
            process.stdin.close()
            await asyncio.wait_for(process.wait(), self._timeout_s)

    async def _start(self, home: Path) -> tuple[AdbServer, str]:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        no_discovery = dict.fromkeys(("ADB_USB", "ADB_MDNS", "ADB_EMU", "ADB_LOCAL_TRANSPORT_MAX_PORT"), "0")
        command = [self._program, "-P", str(port), "nodaemon", "server"]
        self._process = await asyncio.create_subprocess_exec(
            *tied_to_owner(command, grace_s=0),
            env={"PATH": os.environ.get("PATH", os.defpath), "HOME": str(home), **no_discovery},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
        server = AdbServer(f"127.0.0.1:{port}", self._timeout_s)
        deadline = time.monotonic() + self._timeout_s
        while self._process.returncode is None and time.monotonic() < deadline:
            with suppress(InputError, FileNotFoundError):
                await asyncio.to_thread(server.states)
                return server, (home / ".android/adbkey").read_text()
            await asyncio.sleep(0.1)
        raise Fault("device", f"{self._program} did not start as a server")
