"""The store of images in the node's Docker engine.

What Clawtree pulls or builds carries one tag of its own, and eviction removes only that. So an image that the user
has, or later pulls or tags, stays.
"""

import asyncio
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from docker.auth import get_config_header
from docker.errors import DockerException, NotFound
from urllib3.exceptions import HTTPError

from clawtree.actors.runtime import temp_folders
from clawtree.actors.sandbox.docker.archives import pack
from clawtree.actors.sandbox.docker.build_steps import StepContainer, post
from clawtree.actors.sandbox.docker.daemon import Daemon, explain
from clawtree.actors.sandbox.images.backoff import REFUSED, THROTTLED, UNREACHABLE, FetchFailed
from clawtree.actors.sandbox.images.blocking import Cancellation, in_own_thread
from clawtree.actors.sandbox.images.builder.copier import OWN_MOUNTS
from clawtree.actors.sandbox.images.cache import Cache, Lease, images_folder, key_of
from clawtree.actors.sandbox.images.index import Entry
from clawtree.actors.sandbox.images.sources.archive import read_archive, write_docker_archive
from clawtree.actors.sandbox.images.sources.fetching import base_key, from_any_mirror
from clawtree.actors.sandbox.images.sources.manifests import SourceImage
from clawtree.actors.sandbox.images.sources.names import Reference, archive_path, node_platform
from clawtree.actors.sandbox.images.store import SCRATCH, Step, StepResult, step_settings
from clawtree.actors.sandbox.settings import DEFAULT_IMAGE, SandboxSettings
from clawtree.core.sandboxing import PYTHON

SILENCE_S = 600
"""The time after which a pull that reports no progress has failed."""
_CAUSES = {
    THROTTLED: ("toomanyrequests", "too many requests", "unexpected http status: 5", "unexpected eof"),
    REFUSED: ("not found", "unknown", "denied", "unauthorized", "no basic auth", "no matching manifest", "invalid"),
}
"""What Docker says of a failed pull, which comes with no status of its own."""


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
            load = functools.partial(
                self._load, functools.partial(read_archive, path, platform), key, cache.folder_of(key)
            )
            return await cache.get(lease, key, functools.partial(in_own_thread, load))

        async def pull(reference: Reference) -> Entry:
            return await in_own_thread(functools.partial(self._fetch, reference, platform, key, cache.folder_of(key)))

        # In this order, an image that another process is just pulling is not taken for the user's.
        present = await self._daemon.call(self._inspect, name)
        entry = await cache.find(lease, key)
        if present and _fits(present, platform) and not (entry and entry.data["id"] == present["Id"]):
            return _entry("", present)
        fetch = functools.partial(from_any_mirror, name, self._settings.images.mirrors, pull)
        return entry or await cache.get(lease, key, fetch)

    async def run(self, parent: Entry, step: Step, key: str, folder: Path) -> StepResult:
        return await self._container(key).run(parent, step)

    async def is_whole(self, entry: Entry, folder: Path) -> bool:
        if "id" not in entry.data:
            return folder.exists()
        return await self._daemon.call(self._inspect, entry.data["id"]) is not None

    async def remove(self, key: str, folder: Path) -> None:
        await self._daemon.call(self._container(key).remove_all)
        await asyncio.to_thread(temp_folders.remove, folder)
        if folder.exists():  # It has files of an image's users, which only a container can remove.
            await self._empty(key, folder)
            folder.rmdir()

    async def _empty(self, key: str, folder: Path) -> None:
        code = "import shutil, sys; shutil.rmtree(sys.argv[1], ignore_errors=True)"
        step = Step([PYTHON, "-I", "-S", "-c", code, f"{OWN_MOUNTS}/out"], writable={f"{OWN_MOUNTS}/out": folder})
        await self._daemon.call(self._import_empty, key)
        try:
            await self._container(key).execute(self._tag(key), step)
        finally:
            await self._daemon.call(self._container(key).remove_all)

    def _container(self, key: str) -> StepContainer:
        return StepContainer(self._daemon, self._settings, self._own_name, key)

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

    def _fetch(self, reference: Reference, platform: str, key: str, folder: Path, cancellation: Cancellation) -> Entry:
        """Have the engine pull only from the user's own registries, since it follows wherever one leads."""
        from clawtree.actors.sandbox.images.sources.registry import is_chosen, read_registry  # It is slow to import.

        if is_chosen(reference.registry, self._settings):
            return self._pull(reference, platform, key, cancellation)
        read = functools.partial(read_registry, reference, platform, self._settings)
        return self._load(read, key, folder, cancellation)

    def _pull(self, reference: Reference, platform: str, key: str, cancellation: Cancellation) -> Entry:
        api = self._daemon.api
        name = str(reference)
        try:
            had = self._inspect(name)
            untagged = {each["Id"] for each in api.images() if set(each.get("RepoTags") or []) <= {"<none>:<none>"}}
            if had and _fits(had, platform):
                return Entry(key, _entry(key, had).data)
            query = {"fromImage": name, "platform": None if platform == node_platform() else platform}
            login = {"X-Registry-Auth": get_config_header(api, reference.registry)}
            post(api, "images/create", cancellation, params=query, headers=login, timeout=SILENCE_S)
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

    def _load(self, read: Callable[[], SourceImage], key: str, folder: Path, cancellation: Cancellation) -> Entry:
        archive = folder / "image.tar"
        write_docker_archive(read(), self._tag(key), archive)
        try:
            with archive.open("rb") as file:
                post(self._daemon.api, "images/load", cancellation, data=file)
            archive.unlink()
            return _entry(key, self._daemon.api.inspect_image(self._tag(key)))
        except (DockerException, HTTPError) as error:
            raise FetchFailed(explain(error), REFUSED) from None


def _entry(key: str, image: dict[str, Any]) -> Entry:
    return Entry(key, {"id": image["Id"], "size": image["Size"], "config": image.get("Config") or {}}, image["Size"])


def _fits(image: dict[str, Any], platform: str) -> bool:
    """Whether an image that Docker has will do. As in `docker run`, any does unless another platform is asked for."""
    return platform == node_platform() or f"{platform}/".startswith(f"{image['Os']}/{image['Architecture']}/")
