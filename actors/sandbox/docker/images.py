"""Images, pulled or built once for all of a node's rollouts."""

import asyncio
import hashlib
import io
import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from docker.errors import DockerException, ImageNotFound

from clawtree.actors.sandbox.docker.archives import pack
from clawtree.actors.sandbox.docker.daemon import Daemon, explain
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import Files
from clawtree.core.storage.disk import cache_folder, locked

FETCH_TIMEOUT_S = 3600
PARALLEL_FETCHES = 4

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Image:
    """The parts of an image's configuration that a sandbox uses."""

    variables: dict[str, str]
    volumes: list[str]
    workdir: str


class Images:
    """The images that one actor has used. Rollouts that ask for the same image share one pull or build."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._fetching: dict[str, asyncio.Task[str]] = {}
        self._fetch_slots = asyncio.Semaphore(PARALLEL_FETCHES)
        self.by_id: dict[str, Image] = {}

    async def get(self, name: str, build: Files) -> str:
        """Return an image's id, once it is pulled or built. A failure is not remembered."""
        context = await asyncio.to_thread(pack, build) if build else None
        if context:
            name = f"clawtree-task:{hashlib.sha256(context).hexdigest()[:32]}"
        if name not in self._fetching:
            self._fetching[name] = asyncio.create_task(self._provide(name, context))
            self._fetching[name].add_done_callback(lambda _: self._fetching.pop(name))
        try:
            return await asyncio.wait_for(asyncio.shield(self._fetching[name]), FETCH_TIMEOUT_S)
        except TimeoutError:
            raise Fault("sandbox", f"the image {name} was not ready within {FETCH_TIMEOUT_S} s") from None

    async def _provide(self, name: str, context: bytes | None) -> str:
        found = await self._daemon.call(self._inspect, name)
        if found is None:
            async with self._fetch_slots:
                await self._daemon.call(self._fetch_once, name, context)
            found = await self._daemon.call(self._daemon.api.inspect_image, name)
        config = found.get("Config") or {}
        pairs = (entry.partition("=") for entry in config.get("Env") or [])
        self.by_id[found["Id"]] = Image(
            variables={key: value for key, _, value in pairs},
            volumes=list(config.get("Volumes") or []),
            workdir=(config.get("WorkingDir") or "").rstrip("/"),
        )
        return str(found["Id"])

    def _inspect(self, name: str) -> Any:
        try:
            return self._daemon.api.inspect_image(name)
        except ImageNotFound:
            return None

    def _fetch_once(self, name: str, context: bytes | None) -> None:
        """Pull or build an image under a lock, so that the node's other sandbox actors wait and then find it."""
        with locked(cache_folder() / "images" / hashlib.sha256(name.encode()).hexdigest()[:32]):
            if self._inspect(name) is None:
                self._fetch(name, context)

    def _fetch(self, name: str, context: bytes | None) -> None:
        log.debug("%s the image %s", "Building" if context else "Pulling", name)
        api = self._daemon.api
        try:
            if context:
                options = {"custom_context": True, "forcerm": True, "decode": True, "timeout": FETCH_TIMEOUT_S}
                _follow(api.build(fileobj=io.BytesIO(context), tag=name, **options))
            else:
                _follow(api.pull(name, stream=True, decode=True))
        except DockerException as error:
            what = "the task's Dockerfile could not be built" if context else f"the image {name} could not be pulled"
            raise Fault("sandbox", f"{what}: {explain(error)}") from None


def _follow(events: Iterable[dict[str, Any]]) -> None:
    """Read a pull's or a build's events to their end. Docker reports a failure within a successful response."""
    deadline = time.monotonic() + FETCH_TIMEOUT_S
    for event in events:
        if time.monotonic() > deadline:
            raise DockerException(f"it took more than {FETCH_TIMEOUT_S} s")
        if "error" in event:
            raise DockerException(event["error"])
