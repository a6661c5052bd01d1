"""The ClawGym folder format: `data_entry.json`, `input_files/` and `reward/reward.sh` in one folder per task."""

import json
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from clawtree.bench.task import Checker, McpServer, Need, Task
from clawtree.core.disk import read_text
from clawtree.core.errors import InputError, require
from clawtree.core.sandboxing import Environment, File

WORKDIR = "/root/.openclaw/workspace"
"""The public checkers have this path written into them."""
MAX_TASK_BYTES = 256 << 20
ENTRY = "data_entry.json"


@dataclass(frozen=True)
class _Entry:
    folder: Path
    id: str
    prompt: str
    metadata: dict[str, Any]
    mount: str
    """Where the inputs go, relative to the workspace."""
    inputs: Path | None
    script: Path
    mcp_servers: dict[str, McpServer]
    mcp: Path | None
    environment: Environment
    dockerfile: Path | None

    @property
    def needs(self) -> list[Need]:
        wanted: dict[Need, object] = {
            "mcp": self.mcp_servers,
            "image": self.environment.image or self.dockerfile,
            "network": self.environment.network,
        }
        return [need for need, value in wanted.items() if value]


class ClawGymTasks:
    """A folder of task folders, or one task's. All are checked at once; a task's files are read when it is used."""

    def __init__(self, path: Path, limit: int | None = None) -> None:
        require(path.is_dir(), f"{path} is not a folder; give a folder of tasks, each with its own {ENTRY}")
        try:
            self._entries = [_read_entry(folder) for folder in _task_folders(path.absolute())[:limit]]
        except OSError as error:
            raise InputError(f"{error.filename} cannot be read: {error.strerror}") from None
        require(self._entries, f"{path} holds no task; each task is a folder directly in it, with a {ENTRY}")
        uses = Counter(entry.id for entry in self._entries)
        self._entries = [e if uses[e.id] == 1 else replace(e, id=f"{e.folder.name}/{e.id}") for e in self._entries]
        self.needs = {need: str(entry.folder) for entry in reversed(self._entries) for need in entry.needs}

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> Task:
        entry = self._entries[index]
        inputs = _read_files(entry.inputs, entry.folder) if entry.inputs else {}
        checker = _read_files(entry.script.parent, entry.folder)
        for name, file in checker.items():
            if file and name.lower().endswith(".sh"):  # bash takes a BOM or a CR as part of a command.
                checker[name] = replace(file, data=read_text(entry.script.parent / name).encode())
        return Task(
            id=entry.id,
            prompt=entry.prompt,
            workdir=WORKDIR,
            files={posixpath.normpath(f"{entry.mount}/{name}"): file for name, file in inputs.items()},
            checker=Checker(["bash", f"{WORKDIR}/reward/{entry.script.name}"], f"{WORKDIR}/reward", checker),
            metadata=entry.metadata,
            mcp_servers=entry.mcp_servers,
            mcp_files=_read_files(entry.mcp, entry.folder) if entry.mcp else {},
            environment=replace(entry.environment, build=_read_build(entry.dockerfile, entry.folder)),
        )


def _child(folder: Path, name: str) -> Path | None:
    """In any letter case."""
    if (folder / name).exists():
        return folder / name
    return next((path for path in sorted(folder.iterdir()) if path.name.lower() == name), None)


def _task_folders(path: Path) -> list[Path]:
    """A folder with only a checker counts, so that a task which lost its entry is reported, not skipped."""
    if _child(path, ENTRY):
        return [path]
    visible = (child for child in sorted(path.iterdir()) if child.is_dir() and not child.name.startswith((".", "__")))
    return [child for child in visible if _child(child, ENTRY) or _child(child, "reward")]


def _read_entry(folder: Path) -> _Entry:
    path = _child(folder, ENTRY)
    if path is None:
        raise InputError(f"{folder} has no {ENTRY}; add one with `task_id` and `user_query`")
    try:
        fields = json.loads(read_text(path), strict=False)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: this is not JSON ({error.msg}); correct it") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply; flatten it") from None
    require(isinstance(fields, dict), f"{path} must hold one JSON object, with `task_id` and `user_query`")
    fields = {key.strip().lower(): value for key, value in fields.items()}
    prompt, metadata = fields.get("user_query"), fields.get("metadata") or {}
    require(isinstance(prompt, str) and prompt.strip(), f"{path} has no `user_query`; give the task's prompt as text")
    require(isinstance(metadata, dict), f"{path}: `metadata` must be a JSON object")
    require(not fields.get("rules"), f"{path} has rubric `rules`, which need a judge; only code checkers are supported")

    mount = fields.get("input_mount_dir") or WORKDIR
    require(isinstance(mount, str), f"{path}: `input_mount_dir` must be a path, as text")
    relative = posixpath.relpath(posixpath.join(WORKDIR, mount.strip()), WORKDIR)
    require(relative.split("/")[0] != "..", f"{path}: `input_mount_dir` {mount} is outside {WORKDIR}; put it inside")

    reward, inputs, mcp, build = (_child(folder, name) for name in ("reward", "input_files", "mcp", "environment"))
    environment = _read_environment(path, fields.get("sandbox") or {})
    dockerfile = _child(build, "dockerfile") if build and build.is_dir() else None
    require(not (dockerfile and environment.image), f"{path} names an image, and there is a {dockerfile}; keep one")
    script = _child(reward, "reward.sh") if reward and reward.is_dir() else None
    if script is None:
        raise InputError(f"{folder} has no reward/reward.sh; add a script that prints the score on its last line")
    read_text(script)
    tops = (inputs, reward, mcp, dockerfile and build)
    size = sum(file.stat().st_size for top in tops if top for file in _walk(top, folder))
    require(size <= MAX_TASK_BYTES, f"{folder} holds {size >> 20} MB; a task's limit is {MAX_TASK_BYTES >> 20} MB")
    identity = fields.get("task_id")
    identity = folder.name if identity in (None, "") else str(identity).strip()
    return _Entry(
        folder,
        _encodable(identity),
        _encodable(fields["user_query"]),
        metadata,
        relative,
        inputs,
        script,
        _read_servers(path, fields.get("mcp_servers") or {}),
        mcp,
        environment,
        dockerfile,
    )


def _read_environment(path: Path, declared: Any) -> Environment:
    form = f'{path}: write `sandbox` as {{"image": "name:tag", "network": true}}, where either may be left out'
    require(isinstance(declared, dict), form)
    fields = {key.strip().lower(): value for key, value in declared.items() if value is not None}
    image, network = fields.pop("image", ""), fields.pop("network", False)
    require(not fields and isinstance(image, str) and isinstance(network, bool), form)
    return Environment(image.strip() or None, network=network)


def _read_build(dockerfile: Path | None, task: Path) -> dict[str, File | None]:
    if dockerfile is None:
        return {}
    return _read_files(dockerfile.parent, task) | {"Dockerfile": File(read_text(dockerfile).encode())}


def _read_servers(path: Path, declared: Any) -> dict[str, McpServer]:
    try:
        servers = {name: McpServer(**fields) for name, fields in declared.items()}
        texts = [text for s in servers.values() for text in [s.command] + s.args + [*s.env.values()]]  # noqa: RUF005
        valid = all(isinstance(text, str) for text in texts) and all(re.fullmatch(r"[A-Za-z0-9-]+", n) for n in servers)
    except (TypeError, AttributeError):
        valid = False
    require(
        valid,
        f'{path}: write `mcp_servers` as {{"name": {{"command": "...", "args": [...], "env": {{...}}}}}}, '
        "with only letters, digits and dashes in a name",
    )
    return servers


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _walk(top: Path, task: Path) -> Iterator[Path]:
    for path in sorted(top.iterdir()):
        if path.is_symlink():
            inside = path.is_file() and path.resolve().is_relative_to(task.resolve())
            require(inside, f"{path} is a link to a folder, or out of its task; put a copy in its place")
        require(path.is_file() or path.is_dir(), f"{path} is neither a file nor a folder; remove it")
        yield path
        if path.is_dir():
            yield from _walk(path, task)


def _read_files(top: Path, task: Path) -> dict[str, File | None]:
    return {
        path.relative_to(top).as_posix(): None if path.is_dir() else File(path.read_bytes(), os.access(path, os.X_OK))
        for path in _walk(top, task)
    }
