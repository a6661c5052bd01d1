"""A build's step under Docker: a container that is committed, as in Docker's classic builder."""

import asyncio
import functools
import json
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import PurePosixPath
from typing import Any

from docker.errors import APIError, DockerException, NotFound
from docker.types import Mount
from urllib3.exceptions import HTTPError

from clawtree.actors.sandbox.docker.build_network import build_network
from clawtree.actors.sandbox.docker.daemon import Daemon, explain
from clawtree.actors.sandbox.docker.host_python import host_python
from clawtree.actors.sandbox.images.blocking import Cancellation, in_own_thread
from clawtree.actors.sandbox.images.builder.copier import OWN_MOUNTS
from clawtree.actors.sandbox.images.cache import growing_pauses
from clawtree.actors.sandbox.images.index import Entry
from clawtree.actors.sandbox.images.store import TIMED_OUT, Step, StepResult
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import PYTHON

LONGEST_CALL_S = 3600
KEPT_LINES = 2000
_STEP_LABEL = "clawtree.step"
"""The label by which a step's last image is known to belong with those that it made on the way."""
_REMOVE_MOUNT_POINTS = """
import contextlib, os, sys
for path in sys.argv[1:]:
    with contextlib.suppress(OSError):
        (os.rmdir if os.path.isdir(path) else os.unlink)(path)
"""


def post(api: Any, path: str, cancellation: Cancellation, timeout: float = LONGEST_CALL_S, **options: Any) -> None:
    """Make a long call, whose failure Docker may report within a successful response.

    The SDK's own methods for these calls either wait for ever, or give up after a few minutes.
    """
    with api.post(f"{api.base_url}/v{api.api_version}/{path}", stream=True, timeout=timeout, **options) as response:
        for line in filter(None, cancellation.checking(response.iter_lines())):
            event = json.loads(line)
            if "error" in event or not response.ok:
                raise DockerException(event.get("error") or event.get("message"))
        response.raise_for_status()


class StepContainer:
    """The container of one entry of the cache. Its name and its image's tag follow from the entry's key."""

    def __init__(self, daemon: Daemon, settings: SandboxSettings, repository: str, key: str) -> None:
        self._daemon = daemon
        self._settings = settings
        self._repository = repository
        self._key = key
        self._name = f"{repository}-{key}"
        self._tag = f"{repository}:{key}"

    async def run(self, parent: Entry, step: Step) -> StepResult:
        """Run a step, and keep its result under the entry's tag."""
        image = parent.data["id"]
        parent_size = parent.data["size"]
        if step.kept and parent.data.get("config", {}).get("Volumes"):
            image = (await self._make_image(functools.partial(self._flatten, image)))["Id"]
            parent_size = 0
        async with AsyncExitStack() as stack:
            network = "none"
            if step.network:
                network = await stack.enter_async_context(build_network(self._daemon, self._settings))
            stack.push_async_callback(self._daemon.call, self._daemon.remove, self._name)
            failure, output = await self.execute(image, step, network)
            if failure or not step.kept:
                return StepResult(failure, output)
            mount_points = await self._daemon.call(self._new_mount_points, step)
            made = await self._make_image(functools.partial(self._commit, step))
            if mount_points:
                await self._daemon.call(self._daemon.remove, self._name)
                tidy = Step([PYTHON, "-I", "-S", "-c", _REMOVE_MOUNT_POINTS, *mount_points])
                await self.execute(made["Id"], tidy)
                made = await self._make_image(functools.partial(self._commit, tidy))
        data = {"id": made["Id"], "size": made["Size"]}
        return StepResult("", output, Entry(self._key, data, max(made["Size"] - parent_size, 0), parent.key))

    def remove_all(self) -> None:
        """Remove the container, the entry's tag, and what the step made on the way to that. This blocks."""
        api = self._daemon.api
        self._daemon.remove(self._name)
        with suppress(NotFound):
            name = self._tag
            image = api.inspect_image(name)
            while name == self._tag or (image["Config"].get("Labels") or {}).get(_STEP_LABEL) == self._name:
                api.remove_image(name, noprune=True)
                name = image.get("Parent")
                if not name:
                    break
                image = api.inspect_image(name)

    async def execute(self, image: str, step: Step, network: str = "none") -> tuple[str, str]:
        """Run a step in a container that stays. Return why it failed, if it did, and its output."""
        api = self._daemon.api
        if refusal := await self._daemon.call(self._start, image, step, network):
            return "could not start", refusal
        failure = TIMED_OUT
        with suppress(TimeoutError):
            async with asyncio.timeout(step.timeout_s):
                pauses = growing_pauses()
                while (state := (await self._daemon.call(api.inspect_container, self._name))["State"])["Running"]:
                    await asyncio.sleep(next(pauses))
                failure = f"exited with {state['ExitCode']}" if state["ExitCode"] else ""
                if failure and state.get("OOMKilled"):
                    failure = "reached its memory limit"
        output = await self._daemon.call(api.logs, self._name, tail=KEPT_LINES)
        return failure, output.decode(errors="replace")

    def _start(self, image: str, step: Step, network: str) -> str:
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
            name=self._name,
            labels={_STEP_LABEL: self._name},
            environment=dict(step.variables),
            user=step.user or "0:0",
            working_dir=step.workdir,
            healthcheck={"test": ["NONE"]},
            host_config=host,
            use_config_proxy=False,
        )
        try:
            api.start(self._name)
        except APIError as error:
            return explain(error)
        return ""

    def _new_mount_points(self, step: Step) -> list[str]:
        """Return the files and folders that Docker made for a step's mounts, deepest first."""
        targets = [PurePosixPath(path) for path in (*step.readonly, *step.writable) if not path.startswith("/dev/")]
        if not targets:
            return []
        paths = {str(path) for target in targets for path in (target, *target.parents)}
        added = {change["Path"] for change in self._daemon.api.diff(self._name) or [] if change["Kind"] == 1}
        return sorted(paths & added, reverse=True)

    async def _make_image(self, make: Callable[[Cancellation], None]) -> Any:
        """Return the image that `make` puts under the entry's tag."""
        try:
            await in_own_thread(make)
        except (DockerException, HTTPError, OSError) as error:
            raise Fault("sandbox", f"Docker could not keep a build's step: {explain(error)}") from None
        return await self._daemon.call(self._daemon.api.inspect_image, self._tag)

    def _commit(self, step: Step, cancellation: Cancellation) -> None:
        """Keep the container's root. A name without a value keeps a step's variable out of the image."""
        query = {"container": self._name, "repo": self._repository, "tag": self._key}
        post(self._daemon.api, "commit", cancellation, params=query, json={"Env": list(step.variables)})

    def _flatten(self, image: str, cancellation: Cancellation) -> None:
        """Copy an image's files without its configuration. A commit would lose what a step writes in its volumes."""
        api = self._daemon.api
        query = {"fromSrc": "-", "repo": self._repository, "tag": self._key}
        query["changes"] = f"LABEL {_STEP_LABEL}={self._name}"
        with self._daemon.unstarted(image) as container:
            post(api, "images/create", cancellation, params=query, data=cancellation.checking(api.export(container)))
