"""The store of images in the node's Docker engine.

What Clawtree pulls or builds carries one tag of its own, and eviction removes only that. So an image that the user
has, or later pulls or tags, stays. A build step is a container that is committed, as in Docker's classic builder.
"""

import asyncio
import functools
import os
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from docker.errors import APIError, DockerException, NotFound
from docker.types import Mount
from urllib3.exceptions import HTTPError

from clawtree.actors.runtime import temp_folders
from clawtree.actors.sandbox.docker.archives import pack
from clawtree.actors.sandbox.docker.build_network import build_network
from clawtree.actors.sandbox.docker.daemon import Daemon, explain
from clawtree.actors.sandbox.docker.host_python import host_python
from clawtree.actors.sandbox.images.backoff import REFUSED, THROTTLED, UNREACHABLE, FetchFailed
from clawtree.actors.sandbox.images.blocking import Cancellation, in_own_thread
from clawtree.actors.sandbox.images.cache import Cache, Lease, growing_pauses, images_folder, key_of
from clawtree.actors.sandbox.images.index import Entry
from clawtree.actors.sandbox.images.sources.archive import read_archive, write_docker_archive
from clawtree.actors.sandbox.images.sources.fetching import base_key, from_any_mirror
from clawtree.actors.sandbox.images.sources.names import Reference, archive_path, node_platform
from clawtree.actors.sandbox.images.store import OWN_MOUNTS, SCRATCH, TIMED_OUT, Step, StepResult, step_settings
from clawtree.actors.sandbox.settings import DEFAULT_IMAGE, SandboxSettings
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import PYTHON

LONGEST_CALL_S = 3600
KEPT_LINES = 2000
_CAUSES = {
    THROTTLED: ("toomanyrequests", "too many requests", "unexpected http status: 5", "unexpected eof"),
    REFUSED: ("not found", "unknown", "denied", "unauthorized", "no basic auth", "no matching manifest", "invalid"),
}
"""What Docker says of a failed pull, which comes with no status of its own."""
_REMOVE_MOUNT_POINTS = """
import contextlib, os, sys
for path in sys.argv[1:]:
    with contextlib.suppress(OSError):
        (os.rmdir if os.path.isdir(path) else os.unlink)(path)
"""


class DockerStore:
    """Images in a Docker engine. An entry's `id` is Docker's, and its size leaves out only its own parent's."""

    default_image: str | None = DEFAULT_IMAGE

    def __init__(self, daemon: Daemon, settings: SandboxSettings) -> None:
        self._daemon = daemon
        self._settings = step_settings(settings)
        self.name = f"docker-{key_of(str(daemon.folder))[:8]}"
        self.disk = daemon.folder if os.path.exists(daemon.folder) else None

    @functools.cached_property
    def _own_name(self) -> str:
        """The repository of this cache's tags, and the start of its containers' names."""
        return f"clawtree-cache-{key_of(str(images_folder(self._settings.images)), os.geteuid())[:8]}"

    async def base(self, name: str, platform: str, cache: Cache, lease: Lease) -> Entry:
        if name == SCRATCH:
            return await cache.get(lease, SCRATCH, functools.partial(self._daemon.call, self._import_empty))
        key = base_key(name, platform)
        if path := archive_path(name):
            load = functools.partial(self._load, path, platform, key, cache.folder_of(key))
            return await cache.get(lease, key, functools.partial(in_own_thread, load))

        async def pull(reference: Reference) -> Entry:
            return await in_own_thread(functools.partial(self._pull, reference, platform, key))

        # In this order, an image that another process is just pulling is not taken for the user's.
        present = await self._daemon.call(self._inspect, name)
        entry = await cache.find(lease, key)
        if present and _fits(present, platform) and not (entry and entry.data["id"] == present["Id"]):
            return _entry("", present)
        fetch = functools.partial(from_any_mirror, name, self._settings.images.mirrors, pull)
        return entry or await cache.get(lease, key, fetch)

    async def run(self, parent: Entry, step: Step, key: str, folder: Path) -> StepResult:
        container = f"{self._own_name}-{key}"
        async with AsyncExitStack() as stack:
            network = "none"
            if step.network:
                network = await stack.enter_async_context(build_network(self._daemon, self._settings))
            stack.push_async_callback(self._daemon.call, self._daemon.remove, container)
            failure, output = await self._run_container(container, parent.data["id"], step, network)
            if failure or not step.kept:
                return StepResult(failure, output)
            mount_points = await self._daemon.call(self._new_mount_points, container, step)
            image = await in_own_thread(lambda _: self._commit(container, step, key))
            if mount_points:
                await self._daemon.call(self._daemon.remove, container)
                tidy = Step([PYTHON, "-I", "-S", "-c", _REMOVE_MOUNT_POINTS, *mount_points])
                await self._run_container(container, image["Id"], tidy, "none")
                image = await in_own_thread(lambda _: self._commit(container, tidy, key))
        data = {"id": image["Id"], "size": image["Size"]}
        return StepResult("", output, Entry(key, data, max(image["Size"] - parent.data["size"], 0), parent.key))

    async def is_whole(self, entry: Entry, folder: Path) -> bool:
        if "id" not in entry.data:
            return folder.exists()
        return await self._daemon.call(self._inspect, entry.data["id"]) is not None

    async def remove(self, key: str, folder: Path) -> None:
        await self._daemon.call(self._remove_from_engine, key)
        await asyncio.to_thread(temp_folders.remove, folder)
        if folder.exists():  # It has files of an image's users, which only a container can remove.
            await self._empty(key, folder)
            folder.rmdir()

    def _remove_from_engine(self, key: str) -> None:
        self._daemon.remove(f"{self._own_name}-{key}")
        image = self._inspect(self._tag(key))
        if image is None:
            return
        self._daemon.api.remove_image(self._tag(key), noprune=True)
        parent = self._inspect(image["Parent"]) if image.get("Parent") else None
        if parent and parent.get("Comment") == self._tag(key):  # The same step, before its mount points were removed.
            self._daemon.api.remove_image(parent["Id"], noprune=True)

    async def _empty(self, key: str, folder: Path) -> None:
        code = "import shutil, sys; shutil.rmtree(sys.argv[1], ignore_errors=True)"
        step = Step([PYTHON, "-I", "-S", "-c", code, f"{OWN_MOUNTS}/out"], writable={f"{OWN_MOUNTS}/out": folder})
        await self._daemon.call(self._import_empty, key)
        try:
            await self._run_container(f"{self._own_name}-{key}", self._tag(key), step, "none")
        finally:
            await self._daemon.call(self._remove_from_engine, key)

    def _tag(self, key: str) -> str:
        return f"{self._own_name}:{key}"

    def _inspect(self, name: str) -> Any:
        try:
            return self._daemon.api.inspect_image(name)
        except NotFound:
            return None

    def _import_empty(self, key: str = SCRATCH) -> Entry:
        self._daemon.api.import_image_from_data(pack({}), self._own_name, key)
        return _entry(key, self._daemon.api.inspect_image(self._tag(key)))

    def _pull(self, reference: Reference, platform: str, key: str, cancellation: Cancellation) -> Entry:
        api = self._daemon.api
        name = str(reference)
        try:
            had = self._inspect(name)
            untagged = {each["Id"] for each in api.images() if set(each.get("RepoTags") or []) <= {"<none>:<none>"}}
            if had and _fits(had, platform):
                return Entry(key, _entry(key, had).data)
            wanted = None if platform == node_platform() else platform
            _follow(cancellation.checking(api.pull(name, stream=True, decode=True, platform=wanted)))
            image = api.inspect_image(name)
            if image["Id"] in untagged:  # The user has it by its digest, and a tag of ours would take it along.
                return Entry(key, _entry(key, image).data)
            api.tag(image["Id"], self._own_name, key)
            api.remove_image(name, noprune=True)
            if had:  # The user's image of this name is for another platform.
                api.tag(had["Id"], f"{reference.registry}/{reference.repository}", reference.version)
        except (DockerException, HTTPError, OSError) as error:
            words = explain(error)
            causes = (cause for cause, signs in _CAUSES.items() if any(sign in words.lower() for sign in signs))
            raise FetchFailed(words, next(causes, UNREACHABLE)) from None
        return _entry(key, image)

    def _load(self, path: Path, platform: str, key: str, folder: Path, cancellation: Cancellation) -> Entry:
        archive = folder / "image.tar"
        write_docker_archive(read_archive(path, platform), self._tag(key), archive)
        try:
            with archive.open("rb") as file:
                _follow(cancellation.checking(self._daemon.api.load_image(file)))
            archive.unlink()
            return _entry(key, self._daemon.api.inspect_image(self._tag(key)))
        except (DockerException, HTTPError) as error:
            raise FetchFailed(explain(error), REFUSED) from None

    async def _run_container(self, container: str, image: str, step: Step, network: str) -> tuple[str, str]:
        """Run a step in a container that stays. Return why it failed, if it did, and its output."""
        api = self._daemon.api
        if refusal := await self._daemon.call(self._start, container, image, step, network):
            return "could not start", refusal
        failure = TIMED_OUT
        with suppress(TimeoutError):
            async with asyncio.timeout(step.timeout_s):
                pauses = growing_pauses()
                while (state := (await self._daemon.call(api.inspect_container, container))["State"])["Running"]:
                    await asyncio.sleep(next(pauses))
                failure = f"exited with {state['ExitCode']}" if state["ExitCode"] else ""
                if failure and state.get("OOMKilled"):
                    failure = "reached its memory limit"
        output = await self._daemon.call(api.logs, container, tail=KEPT_LINES)
        return failure, output.decode(errors="replace")

    def _start(self, container: str, image: str, step: Step, network: str) -> str:
        """Start a step's container, and return Docker's reason if it refuses, as for an unknown user or program."""
        api = self._daemon.api
        argv = list(step.argv)
        readonly = dict(step.readonly)
        if argv[0] == PYTHON:
            python = host_python(f"{OWN_MOUNTS}/host")
            argv[:1] = python.argv
            readonly |= python.mounts
        mounts = [Mount(inside, str(path), "bind", read_only=True) for inside, path in readonly.items()]
        mounts += [Mount(inside, str(path), "bind") for inside, path in step.writable.items()]
        host = api.create_host_config(
            mounts=mounts,
            network_mode=network,
            mem_limit=self._settings.memory_mb << 20,
            pids_limit=self._settings.processes,
            cap_drop=["NET_RAW"],
            log_config={"type": "json-file", "config": {"max-size": "8m", "max-file": "2"}},
        )
        api.create_container(
            image,
            entrypoint=argv,
            name=container,
            environment=dict(step.variables),
            user=step.user or "0:0",
            working_dir=step.workdir,
            healthcheck={"test": ["NONE"]},
            host_config=host,
            use_config_proxy=False,
        )
        try:
            api.start(container)
        except APIError as error:
            return explain(error)
        return ""

    def _new_mount_points(self, container: str, step: Step) -> list[str]:
        """Return the files and folders that Docker made for a step's mounts, deepest first."""
        targets = [PurePosixPath(path) for path in (*step.readonly, *step.writable) if not path.startswith("/dev/")]
        if not targets:
            return []
        paths = {str(path) for target in targets for path in (target, *target.parents)}
        added = {change["Path"] for change in self._daemon.api.diff(container) or [] if change["Kind"] == 1}
        return sorted(paths & added, reverse=True)

    def _commit(self, container: str, step: Step, key: str) -> Any:
        api = self._daemon.api
        # A name without a value keeps a step's variable out of the image. The SDK's own call would give up too soon.
        query = {"container": container, "repo": self._own_name, "tag": key, "comment": self._tag(key)}
        try:
            url = f"{api.base_url}/v{api.api_version}/commit"
            response = api.post(url, params=query, json={"Env": list(step.variables)}, timeout=LONGEST_CALL_S)
            if not response.ok:
                raise DockerException(response.text)
            return api.inspect_image(self._tag(key))
        except (DockerException, HTTPError, OSError) as error:
            raise Fault("sandbox", f"Docker could not keep a build's step: {explain(error)}") from None


def _entry(key: str, image: dict[str, Any]) -> Entry:
    return Entry(key, {"id": image["Id"], "size": image["Size"], "config": image.get("Config") or {}}, image["Size"])


def _fits(image: dict[str, Any], platform: str) -> bool:
    """Whether an image that Docker has will do. As in `docker run`, any does unless another platform is asked for."""
    return platform == node_platform() or f"{platform}/".startswith(f"{image['Os']}/{image['Architecture']}/")


def _follow(events: Iterable[dict[str, Any]]) -> None:
    """Read a pull's or a load's events to their end. Docker reports a failure within a successful response."""
    for event in events:
        if "error" in event:
            raise DockerException(event["error"])
