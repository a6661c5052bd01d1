"""The node's Docker engine, through its SDK."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.types import Mount
from urllib3.exceptions import HTTPError

from clawtree.actors.sandbox.bubblewrap.layout import UID, drops_root
from clawtree.actors.sandbox.docker.archives import pack
from clawtree.actors.sandbox.limits.disk_usage import Space, measure
from clawtree.core.errors import Fault, InputError, require

T = TypeVar("T")
EXPIRY_LABEL = "clawtree.expires"
EXPIRY_S = 600
CONNECTIONS = 32
CALL_TIMEOUT_S = 300
_EMPTY_IMAGE = "clawtree-empty:1"


class Daemon:
    """A connection to the node's Docker engine. Only `call` is asynchronous; pass the other methods to it.

    Making one raises `InputError` unless the engine can hold a sandbox to its limits.
    """

    def __init__(self) -> None:
        host = os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock"
        require(host.startswith("unix://"), f"DOCKER_HOST={host} cannot mount this node's folders; use a local engine")
        try:
            self.api: Any = docker.APIClient(host, timeout=CALL_TIMEOUT_S, max_pool_size=CONNECTIONS)
            info = self.api.info()
        except (DockerException, OSError):
            raise InputError(
                f"no Docker engine answers at {host}; start one, join the `docker` group, or set DOCKER_HOST"
            ) from None
        options = ",".join(info.get("SecurityOptions") or [])
        remapped = "name=userns" in options or "name=rootless" in options
        require(not remapped, "rootless Docker and userns-remap keep agents from their files; use an ordinary engine")
        require(
            info.get("MemoryLimit") and info.get("PidsLimit"),
            "Docker cannot limit memory and processes here; give it those cgroup controllers, or use bubblewrap",
        )
        self.cores: int = info["NCPU"]
        self.folder = Path(info["DockerRootDir"])
        self.user = (UID, UID) if drops_root() else (os.geteuid(), os.getegid())
        """The user and group that own the workspaces."""
        self.unified_cgroups = info.get("CgroupVersion") == "2"
        self._threads = ThreadPoolExecutor(CONNECTIONS)

    async def call(self, function: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Run a blocking call in a thread, and turn Docker's errors into a `Fault`.

        A cancelled caller still waits for the end, so that its clean-up comes after what the call made.
        """
        result = asyncio.wrap_future(self._threads.submit(partial(function, *arguments, **options)))
        try:
            return await asyncio.shield(result)
        except asyncio.CancelledError:
            await asyncio.gather(result, return_exceptions=True)
            raise
        except (DockerException, HTTPError, OSError) as error:
            raise Fault("sandbox", f"Docker: {explain(error)}") from None

    def is_running(self, container: str) -> bool:
        try:
            return bool(self.api.inspect_container(container)["State"]["Running"])
        except NotFound:
            return False

    def ran_out_of_memory(self, container: str, since: float) -> bool:
        """Whether the engine has had an out-of-memory event for a container, which may be gone."""
        until = int(time.time()) + 2  # The event can come after the container's end.
        return any(self.api.events(int(since), until, {"container": container, "event": "oom"}))

    def disk_meter(self, container: str) -> Callable[[list[Path], Space], Space]:
        """Return a function that measures what a container holds on its root and in its volumes.

        Where those folders cannot be read, it uses Docker's own figures, which are slower and count only bytes.
        """
        found = self.api.inspect_container(container)
        volumes = {mount["Name"]: mount["Source"] for mount in found["Mounts"] if mount["Type"] == "volume"}
        upper = ((found.get("GraphDriver") or {}).get("Data") or {}).get("UpperDir", "")

        def walk(processes: list[Path], ceiling: Space) -> Space:
            total = measure(Path(upper), processes, ceiling)
            for folder in volumes.values():
                total = total.plus(measure(Path(folder), [], ceiling))
            return total

        def ask(processes: list[Path], ceiling: Space) -> Space:
            try:
                roots = self.api.containers(all=True, size=True, filters={"name": container})
                usage = self.api.df()["Volumes"] if volumes else []
            except (DockerException, HTTPError) as error:
                raise Fault("sandbox", f"Docker: {explain(error)}") from None
            in_volumes = sum(max(0, entry["UsageData"]["Size"]) for entry in usage or [] if entry["Name"] in volumes)
            return Space(in_volumes + sum(entry.get("SizeRw") or 0 for entry in roots))

        return walk if upper and os.access(upper, os.R_OK) else ask

    def empty_image(self) -> str:
        """Return an image with nothing in it, which takes no download."""
        if not self.api.images(_EMPTY_IMAGE, quiet=True):
            self.api.import_image_from_data(pack({"tmp": None}), *_EMPTY_IMAGE.split(":"))
        return _EMPTY_IMAGE

    @contextmanager
    def unstarted(self, image: str, mounts: Sequence[Mount] = ()) -> Iterator[str]:
        """Yield a container through which to reach an image's files, or a volume's."""
        host = self.api.create_host_config(mounts=list(mounts), network_mode="none")
        options = {"labels": {EXPIRY_LABEL: expiry()}, "working_dir": "/", "host_config": host}
        container = self.api.create_container(image, ["never-started"], **options)["Id"]
        try:
            yield container
        finally:
            self.remove(container)

    def remove(self, container: str) -> None:
        with suppress(APIError):  # It is gone, or Docker is already removing it.
            self.api.remove_container(container, force=True, v=True)

    def remove_image(self, image: str) -> None:
        with suppress(APIError):  # It is gone, or a container uses it.
            self.api.remove_image(image, noprune=True)

    def remove_volume(self, volume: str) -> None:
        with suppress(APIError):  # It is gone, or a container uses it.
            self.api.remove_volume(volume)

    def remove_expired(self) -> None:
        """Remove what killed runs left: unstarted containers, and volumes. A running container ends with its owner."""
        for container in self.api.containers(all=True, filters={"label": EXPIRY_LABEL}):
            if container["State"] in ("created", "exited", "dead") and _has_expired(container):
                self.remove(container["Id"])
        for volume in filter(_has_expired, self.api.volumes({"label": EXPIRY_LABEL})["Volumes"] or []):
            self.remove_volume(volume["Name"])

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        self.api.close()


def expiry() -> str:
    """Return the value of `EXPIRY_LABEL` for what is made now."""
    return str(int(time.time()) + EXPIRY_S)


def _has_expired(item: dict[str, Any]) -> bool:
    label = item["Labels"][EXPIRY_LABEL]
    return bool(label.isdecimal() and int(label) < time.time())


def explain(error: Exception) -> str:
    """Return Docker's own words for an error, as one short line."""
    return " ".join(str(getattr(error, "explanation", None) or error).split())[:500]
