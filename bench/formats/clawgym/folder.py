"""The ClawGym folder, which is Clawtree's own format: `data_entry.json`, `input_files/` and `reward/`."""

import hashlib
import logging
import posixpath
from dataclasses import replace
from pathlib import Path

from clawtree.bench.formats.clawgym.entry import WORKDIR, Entry
from clawtree.bench.formats.clawgym.events import read_events, require_sound_events
from clawtree.bench.formats.clawgym.services import read_requirements, with_service_files
from clawtree.bench.formats.clawgym.user import read_user
from clawtree.bench.formats.files import Folder, TaskFiles, Tree
from clawtree.bench.formats.format import FolderFormat
from clawtree.bench.formats.harbor.dockerfile import without_ignored
from clawtree.bench.formats.task_ref import Unsupported
from clawtree.bench.formats.unread import refuse_unread_files
from clawtree.bench.tasks.task import Checker, Event, Solution, Task
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import read_json, table
from clawtree.core.sandboxing import Environment, File
from clawtree.core.storage.disk import read_text

MARKER = "data_entry.json"
_COMPOSE_FILES = ("docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml")
_STOCK_SCRIPT = "fa2a624026a88a1fd2922e3620d5987afe50ac5a3dbdb4c4bed9a37089a07f27"
"""The digest of the public tasks' reward.sh, which runs check.py and prints only the mean of its checks."""

log = logging.getLogger(__name__)


def read(path: Path, contents: bool) -> Task:
    """Read the task in a folder. Without `contents`, its files are checked and come back empty."""
    folder = Folder(path)
    disk = TaskFiles(path, contents)
    where = folder.find(MARKER)
    if where is None:
        raise InputError(f"{path} has no {MARKER}; add one with `task_id` and `user_query`")
    written = read_json(where, unique=True)
    require(isinstance(written, dict), f"{where} must hold one JSON object, with `task_id` and `user_query`")
    fields = table(where, MARKER, written)
    entry = Entry(where, written, "user_query")
    refuse_unread_files(folder)

    entry.environment = _read_environment(entry, Folder(folder.find("environment")), disk)
    entry.environment = with_service_files(entry.environment, Folder(folder.find("services")), disk)
    if listed := folder.find("requirements.txt"):
        require(not entry.environment.requirements, f"{where} has `requirements`, and there is a {listed}; keep one")
        packages = read_requirements(listed, read_text(disk.within(listed)))
        entry.environment = replace(entry.environment, requirements=packages)
    reward = Folder(folder.find("reward"))
    checker = _read_checker(reward, disk, entry.workdir)
    entry.require_runnable(checker, reward.names, "call the one that prints the score reward.sh or check.py")
    require(
        checker or entry.rubric or "reward" not in folder,
        f"{path} has no reward/reward.sh; add a script that prints the score, or reward/check.py, or `rules`",
    )
    mount = entry.path("`input_mount_dir`", fields.get("input_mount_dir") or ".")
    files = _read_inputs(folder, disk, mount)
    solution = _read_solution(Folder(folder.find("solution")), TaskFiles(path, contents))

    def with_files(event: Event, own: Folder) -> Event:
        return replace(
            event,
            files=_read_inputs(own, disk, mount),
            checker=_read_checker(Folder(own.find("reward")), disk, entry.workdir),
            solution=_read_solution(Folder(own.find("solution")), TaskFiles(path, contents)),
        )

    events = read_events(where, entry, fields, folder.find("events"), disk, with_files)
    user = read_user(where, entry, fields)
    mcp_files = disk.tree(folder.find("mcp"))
    task = entry.task(path.name, files, checker, solution=solution, mcp_files=mcp_files, events=events, user=user)
    require_sound_events(where, task)
    return task


def _read_environment(entry: Entry, build: Folder, disk: TaskFiles) -> Environment:
    """Return the entry's environment, with the build context in `environment/` if there is one."""
    dockerfile = build.find("dockerfile")
    if dockerfile is None:
        if unused := [name for name in build.names if not name.startswith(".")]:
            raise InputError(f"{build.path} has no Dockerfile, so {unused[0]} would not be used; add one")
        return entry.environment
    require(not entry.environment.image, f"{entry.where} names an image, and there is a {dockerfile}; keep one")
    instructions = read_text(dockerfile)
    context = without_ignored(build, disk.tree(build.path) | {"Dockerfile": File(instructions.encode())})
    for compose in filter(None, map(build.find, _COMPOSE_FILES)):
        if compose.name not in instructions:  # One that the Dockerfile names is only data.
            raise Unsupported(compose, "Docker Compose", "use `services`, or write the task in Harbor's format")
    return replace(entry.environment, build=context)


def _read_inputs(folder: Folder, disk: TaskFiles, mount: str) -> Tree:
    inputs = disk.tree(folder.find("input_files"))
    return inputs if mount == "." else {posixpath.join(mount, name): file for name, file in inputs.items()}


def _read_checker(reward: Folder, disk: TaskFiles, workdir: str) -> Checker | None:
    """Return the checker in `reward/`. The stock reward.sh is passed over, since it hides the single checks."""
    script = reward.find("reward.sh")
    program = reward.find("check.py")
    folder = f"{workdir}/reward"
    stock = script and _digest(read_text(script)) == _STOCK_SCRIPT and workdir == WORKDIR
    if program and (stock or not script):
        files = disk.scripts(program.parent, program.name)
        return Checker(["python3", f"{folder}/{program.name}", workdir], folder, files)
    if script:
        return Checker(["bash", f"{folder}/{script.name}"], folder, disk.scripts(script.parent))
    return None


def _digest(script: str) -> str:
    return hashlib.sha256(" ".join(script.split()).encode()).hexdigest()


def _read_solution(folder: Folder, disk: TaskFiles) -> Solution | None:
    """Return the solution, if there is one. A task runs without it, so a bad one only gets a warning."""
    script = folder.find("solve.sh")
    if script is None:
        return None
    try:
        return Solution(["bash", f"/solution/{script.name}"], files=disk.scripts(script.parent))
    except InputError as error:
        log.warning("The solution is left out: %s", error)
        return None


CLAWGYM_FOLDER = FolderFormat(name="clawgym", marker=MARKER, parts={"reward"}, read=read, flat=True)
