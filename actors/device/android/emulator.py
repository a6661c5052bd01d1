"""Android emulators in Docker containers.

Each start makes a new container, since one whose emulator died keeps its locks. A container publishes adbd on loopback
only, but is on Docker's default network, and can reach whatever that can. It ends with its owner.
"""

import asyncio
import logging
import os
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from clawtree.actors.device.android.adb import Adb
from clawtree.actors.device.android.device import Android
from clawtree.actors.device.android.emulator_adb import OwnAdbServer
from clawtree.actors.device.deadlines import BOOT_TIMEOUTS
from clawtree.actors.device.settings import DeviceSettings
from clawtree.actors.runtime.children import tied_to_owner
from clawtree.actors.sandbox.docker.daemon import EXPIRY_LABEL, Daemon, expiry
from clawtree.actors.sandbox.docker.images import DockerStore
from clawtree.actors.sandbox.images.provider import Images
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault, require
from clawtree.core.sandboxing import Environment

KVM = "/dev/kvm"
ADB_PORT = 5555
LABEL = "clawtree.emulator"
POLL_S = 0.5

log = logging.getLogger(__name__)


def require_kvm() -> None:
    require(
        Path(KVM).is_char_device(),
        f"emulators need {KVM}, which this machine lacks; use bare metal, or turn on nested virtualisation",
    )


class Emulators:
    """The `DeviceSource` of one node's emulators."""

    capacity = None

    def __init__(self, settings: DeviceSettings) -> None:
        require(
            not settings.addresses,
            "devices.addresses names phones, and devices.emulator_image asks for emulators; give one of them",
        )
        require_kvm()
        self._settings = settings
        self._adb = OwnAdbServer(settings.timeout_s)
        self._daemon = Daemon()
        self._images = Images(DockerStore(self._daemon, SandboxSettings()), SandboxSettings())

    async def start(self, slot: int) -> Android:
        daemon = self._daemon
        await daemon.call(daemon.remove_expired)
        image = await self._images.acquire(Environment(image=self._settings.emulator_image))  # `close` lets go.
        server, key = await self._adb.running()
        name = f"clawtree-emulator-{secrets.token_hex(8)}"
        async with AsyncExitStack() as stack:
            stack.push_async_callback(daemon.call, daemon.remove, name)
            port = await daemon.call(_run_container, daemon.api, name, image.id, key, stack.callback)
            log.debug("Container %s of slot %d is booting, with adbd on port %d", name, slot, port)
            adb = Adb(server, f"127.0.0.1:{port}")
            stack.callback(adb.close)
            stack.push_async_callback(adb.detach)
            emulator = _Emulator(adb, self._settings)
            await self._wait_for_boot(emulator, name)
            emulator.resources = stack.pop_all()
        return emulator

    async def close(self) -> None:
        await self._adb.close()
        await self._images.close()
        self._daemon.close()

    async def _wait_for_boot(self, emulator: Android, container: str) -> None:
        seconds = BOOT_TIMEOUTS * self._settings.timeout_s
        deadline = time.monotonic() + seconds
        image = self._settings.emulator_image
        while True:
            try:
                return await emulator.attach()
            except Fault as fault:
                if not await self._daemon.call(self._daemon.is_running, container):
                    advice = f"see what `docker run --device {KVM} {image}` prints"
                    raise Fault("device", f"the emulator ended as it started; {advice}") from None
                if time.monotonic() > deadline:
                    raise Fault("device", f"{image} did not boot within {seconds:g} s: {fault.detail}") from None
            await asyncio.sleep(POLL_S)


class _Emulator(Android):
    """An Android device that owns its container."""

    resources: AsyncExitStack

    async def close(self) -> None:
        await self.resources.aclose()


def _run_container(api: Any, name: str, image: str, key: str, on_close: Callable[..., Any]) -> int:
    """Start an emulator's container, and return the loopback port that leads to its adbd."""
    config = api.inspect_image(image)["Config"] or {}
    program = [*(config.get("Entrypoint") or []), *(config.get("Cmd") or [])]
    require(program, "devices.emulator_image has no ENTRYPOINT or CMD; give an image that starts an emulator")
    api.create_container(
        image,
        name=name,
        entrypoint=tied_to_owner([], grace_s=0),  # Docker appends the command.
        command=program,
        stdin_open=True,  # Without `detach`, it is closed once the first client lets go of it.
        environment={"ADBKEY": key},
        labels={EXPIRY_LABEL: expiry(), LABEL: f"{socket.gethostname()}:{os.getpid()}"},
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
    on_close(api.attach_socket(name, {"stdin": 1, "stream": 1}).close)
    api.start(name)
    bindings = api.port(name, ADB_PORT)
    if not bindings:
        raise Fault("device", "the emulator ended as it started")
    return int(bindings[0]["HostPort"])
