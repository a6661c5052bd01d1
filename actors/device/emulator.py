"""Android emulators in Docker containers. Each start makes a new container: one whose emulator died keeps its locks."""

import asyncio
import os
import secrets
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from adbutils import AdbError, adb_path

from clawtree.actors.device.android_adb import Adb, AdbServer
from clawtree.actors.device.android_phone import Android
from clawtree.actors.device.settings import DeviceSettings
from clawtree.actors.sandbox.docker.daemon import EXPIRY_LABEL, EXPIRY_S, Daemon
from clawtree.actors.sandbox.docker.images import Images
from clawtree.core.errors import Fault, InputError, require

KVM = "/dev/kvm"
ADB_PORT = 5555
LABEL = "clawtree.emulator"
BOOT_TIMEOUTS = 10
POLL_S = 0.5
_UNTIL_STDIN_ENDS = [
    "/bin/sh",
    "-c",
    'exec 3<&0; "$@" </dev/null 3<&- & child=$!; { read _ <&3; kill -9 $child; } & wait $child',
    "clawtree",
]
"""Runs a program for as long as its owner holds its standard input, which the kernel closes however the owner dies."""


def require_kvm() -> None:
    require(
        Path(KVM).is_char_device(),
        f"emulators need {KVM}, which this machine lacks; use bare metal, or turn on nested virtualisation",
    )


class Emulators:
    """The node's engine, KVM and adb are first looked for by `start`, since a driver has no need of them."""

    capacity = None

    def __init__(self, settings: DeviceSettings) -> None:
        require(
            not settings.addresses,
            "devices.addresses names phones, and devices.emulator_image asks for emulators; give one of them",
        )
        self._settings = settings
        self._preparing = asyncio.Lock()
        self._engine: tuple[Daemon, Images] | None = None
        self._adb = _OwnAdbServer(settings.timeout_s)

    async def start(self, slot: int) -> Android:
        async with self._preparing:
            require_kvm()
            if self._engine is None:
                daemon = await asyncio.to_thread(Daemon)
                self._engine = daemon, Images(daemon)
                await daemon.call(daemon.remove_expired)
            server, key = await self._adb.running()
        daemon, images = self._engine
        image = await images.get(str(self._settings.emulator_image), {})
        name = f"clawtree-emulator-{secrets.token_hex(8)}"
        async with AsyncExitStack() as stack:
            stack.push_async_callback(daemon.call, daemon.remove, name)
            port = await daemon.call(_run_container, daemon.api, name, image, key, stack.callback)
            adb = Adb(server, f"127.0.0.1:{port}")
            stack.callback(adb.close)
            stack.push_async_callback(adb.detach)
            emulator = _Emulator(adb, self._settings)
            await self._wait_for_boot(emulator, daemon, name)
            emulator.parts = stack.pop_all()
        return emulator

    async def close(self) -> None:
        await self._adb.close()
        if self._engine:
            self._engine[0].close()

    async def _wait_for_boot(self, emulator: Android, daemon: Daemon, container: str) -> None:
        seconds = BOOT_TIMEOUTS * self._settings.timeout_s
        deadline, image = time.monotonic() + seconds, self._settings.emulator_image
        while True:
            try:
                return await emulator.attach()
            except Fault as fault:
                if not await daemon.call(daemon.is_running, container):
                    advice = f"see what `docker run --device {KVM} {image}` prints"
                    raise Fault("device", f"the emulator ended as it started; {advice}") from None
                if time.monotonic() > deadline:
                    raise Fault("device", f"{image} did not boot within {seconds:g} s: {fault.detail}") from None
            await asyncio.sleep(POLL_S)


class _Emulator(Android):
    parts: AsyncExitStack

    async def close(self) -> None:
        await self.parts.aclose()


def _run_container(api: Any, name: str, image: str, key: str, at_the_end: Callable[..., Any]) -> int:
    """Returns the loopback port that leads to its adbd."""
    config = api.inspect_image(image)["Config"] or {}
    program = [*(config.get("Entrypoint") or []), *(config.get("Cmd") or [])]
    require(program, "devices.emulator_image has no ENTRYPOINT or CMD; give an image that starts an emulator")
    api.create_container(
        image,
        name=name,
        entrypoint=_UNTIL_STDIN_ENDS,
        command=program,
        stdin_open=True,  # Without `detach`, it is closed once the first client lets go of it.
        environment={"ADBKEY": key},
        labels={EXPIRY_LABEL: str(int(time.time()) + EXPIRY_S), LABEL: f"{socket.gethostname()}:{os.getpid()}"},
        ports=[ADB_PORT],
        use_config_proxy=False,
        host_config=api.create_host_config(
            devices=[f"{KVM}:/dev/kvm:rw"],
            group_add=[str(os.stat(KVM).st_gid)],
            port_bindings={ADB_PORT: ("127.0.0.1", None)},
            auto_remove=True,
            log_config={"type": "none"},
        ),
    )
    at_the_end(api.attach_socket(name, {"stdin": 1, "stream": 1}).close)
    api.start(name)
    bindings = api.port(name, ADB_PORT)
    if not bindings:
        raise Fault("device", "the emulator ended as it started")
    return int(bindings[0]["HostPort"])


class _OwnAdbServer:
    """It has a key of its own, and leaves the machine's phones and their server alone."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._process: asyncio.subprocess.Process | None = None
        self._ready: tuple[AdbServer, str] | None = None

    async def running(self) -> tuple[AdbServer, str]:
        """With its key, for the emulators to trust."""
        if not (self._ready and self._process and self._process.returncode is None):
            await self.close()
            with tempfile.TemporaryDirectory(prefix="clawtree-adb-") as home:
                self._ready = await self._start(Path(home))
        return self._ready

    async def close(self) -> None:
        process, self._process, self._ready = self._process, None, None
        if process and process.stdin:
            process.stdin.close()
            await asyncio.wait_for(process.wait(), self._timeout_s)

    async def _start(self, home: Path) -> tuple[AdbServer, str]:
        try:
            program = adb_path()
        except AdbError:
            raise InputError("emulators need adb, which this machine lacks; install it") from None
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        no_discovery = dict.fromkeys(("ADB_USB", "ADB_MDNS", "ADB_EMU", "ADB_LOCAL_TRANSPORT_MAX_PORT"), "0")
        self._process = await asyncio.create_subprocess_exec(
            *_UNTIL_STDIN_ENDS,
            *(program, "-P", str(port), "nodaemon", "server"),
            env={"PATH": os.environ.get("PATH", os.defpath), "HOME": str(home), **no_discovery},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
        server, deadline = AdbServer(f"127.0.0.1:{port}", self._timeout_s), time.monotonic() + self._timeout_s
        while self._process.returncode is None and time.monotonic() < deadline:
            with suppress(InputError, FileNotFoundError):
                await asyncio.to_thread(server.states)
                return server, (home / ".android/adbkey").read_text()
            await asyncio.sleep(POLL_S / 5)
        raise Fault("device", f"{program} did not start as a server")
