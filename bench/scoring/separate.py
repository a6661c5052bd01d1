"""A checker's own clean sandbox, and the agent's artifacts on their way into it."""

import fnmatch
import posixpath
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import dropwhile

from clawtree.bench.scoring.workspace import CHORE_TIMEOUT_S, ROOT_USER, workspace_of
from clawtree.bench.tasks.task import Artifact, Checker, Task
from clawtree.core.sandboxing import MAIN, Command, File, Sandboxes

MAX_ARTIFACT_BYTES = 256 << 20
"""The most that is copied of all artifacts together."""
_EMPTY_FOLDERS = 'for top; do mkdir -p "$top" && chmod 777 "$top" && rm -rf "$top"/* "$top"/.[!.]* "$top"/..?*; done'


class Collected:
    """What a checker's hooks and artifacts take from the agent's containers."""

    def __init__(self, sandboxes: Sandboxes, sandbox_id: str, checker: Checker) -> None:
        self.files: dict[str, File | None] = {}
        """The artifacts' content, by absolute path."""
        self.folders: list[str] = []
        """The artifacts that are folders, which replace what the checker's image has there."""
        self.left_out: list[str] = []
        self._sandboxes = sandboxes
        self._sandbox_id = sandbox_id
        self._hooks = checker.collect
        self._artifacts = checker.separate.artifacts if checker.separate else ()

    async def gather(self, ends_agent: bool) -> None:
        """Run the hooks and copy the artifacts, first of the agent's own container and then of the side services.

        With `ends_agent`, the agent's processes are killed in between, so that they cannot steer a service.
        """
        await self._gather_from([MAIN])
        services = {each.service for each in self._hooks} | {each.service for each in self._artifacts}
        services.discard(MAIN)
        if services and ends_agent:
            command = Command(["sh", "-c", "kill -KILL -1"], user=ROOT_USER, timeout_s=CHORE_TIMEOUT_S)
            await self._sandboxes.run(self._sandbox_id, command)
        await self._gather_from(sorted(services))

    async def _gather_from(self, services: Sequence[str]) -> None:
        for hook in self._hooks:
            if hook.service in services:
                command = Command(hook.argv, user=hook.user, service=hook.service, timeout_s=hook.timeout_s)
                await self._sandboxes.run(self._sandbox_id, command)
        for artifact in self._artifacts:
            if artifact.service in services:
                await self._copy(artifact)

    async def _copy(self, artifact: Artifact) -> None:
        room = MAX_ARTIFACT_BYTES - sum(len(file.data) for file in self.files.values() if file)
        found, left_out = await self._sandboxes.copy_out(self._sandbox_id, [artifact.path], room, artifact.service)
        self.left_out += [path for path in left_out if not _is_excluded(path, artifact)]
        if found and not found.get(artifact.path):
            self.folders.append(artifact.path)
        for path, file in found.items():
            if not _is_excluded(path, artifact) and not _leads_out(path, file, artifact):
                self.files[path] = file


@asynccontextmanager
async def clean_sandbox(
    sandboxes: Sandboxes, task: Task, checker: Checker, collected: Collected
) -> AsyncIterator[tuple[str, Task]]:
    """Yield the id of a new sandbox that holds the artifacts, and the task as it stands in there."""
    separate = checker.separate
    assert separate
    there = replace(task, workdir=separate.workdir, files=separate.files, environment=separate.environment, health=None)
    async with workspace_of(sandboxes, there) as sandbox_id:
        argv = ["sh", "-c", _EMPTY_FOLDERS, "sh", *collected.folders]
        await sandboxes.run(sandbox_id, Command(argv, user=ROOT_USER, timeout_s=CHORE_TIMEOUT_S))
        await sandboxes.copy_in(sandbox_id, collected.files)
        if not checker.files:
            argv = ["sh", "-c", 'chmod +x "$0/test.sh"', checker.folder]
            await sandboxes.run(sandbox_id, Command(argv, user=ROOT_USER, timeout_s=CHORE_TIMEOUT_S))
        yield sandbox_id, there


def _is_excluded(path: str, artifact: Artifact) -> bool:
    """Whether a pattern matches a run of whole names in the path below the artifact, as it would for tar."""
    inner = f"/.{path.removeprefix(artifact.path)}/"
    return any(fnmatch.fnmatchcase(inner, f"*/{pattern.strip('/')}/*") for pattern in artifact.exclude)


def _leads_out(path: str, file: File | None, artifact: Artifact) -> bool:
    """Whether a file is a link to something outside its artifact, such as the tests' answers."""
    if not (file and file.link):
        return False
    target = file.data.decode(errors="surrogateescape")
    if ".." in dropwhile(lambda name: name in ("", ".", ".."), target.split("/")):
        return True  # The name before it may be another link, and then the text does not tell where it leads.
    end = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
    return target.startswith("/") or not f"{end}/".startswith(f"{artifact.path}/")
