"""Harbor, the format of Terminal-Bench: `task.toml`, `instruction.md`, `environment/`, `tests/` and `solution/`.

A task of several `[[steps]]` has an `instruction.md` in each folder of `steps/`, and may have the other two folders and
a `workdir/` there too. `skills_dir` is named at the end of each prompt. `[metadata]` may hold `editable_inputs`.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from clawtree.bench.formats.files import Folder, TaskFiles, read_editable
from clawtree.bench.formats.format import FolderFormat
from clawtree.bench.formats.harbor.checker import Level, read_checker, read_phase, read_timeout_s
from clawtree.bench.formats.harbor.config import MARKER, Table, read_config
from clawtree.bench.formats.harbor.environment import defines_image, read_container
from clawtree.bench.formats.harbor.scripts import read_solution
from clawtree.bench.formats.task_ref import Unsupported
from clawtree.bench.formats.unread import refuse_requests
from clawtree.bench.scoring.downloads import downloads
from clawtree.bench.tasks.task import Checker, McpServer, RemoteMcpServer, Step, Task
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import items, table, text
from clawtree.core.sandboxing import MAIN, Environment, Network
from clawtree.core.storage.disk import read_text

_CANARY = re.compile(r"\A(?:[^\S\n]*(?:<!--.*canary.*-->|#.*canary.*)[^\S\n]*\n)+", re.IGNORECASE)
_STEP_FIELDS = ("name", "agent", "verifier", "min_reward", "healthcheck", "artifacts")


def read(path: Path, contents: bool) -> Task:
    """Read the task in a folder. Without `contents`, its files are checked and come back empty."""
    disk = TaskFiles(path, contents)
    top = Level(read_config(_required(path, MARKER)), path)
    stated = top.table.child("environment")
    definition = Folder(path).find("environment")
    image = stated.optional_text("docker_image")
    if not image and not defines_image(definition):
        require(
            not defines_image(path),
            f"{path} has its Dockerfile or Compose file beside {MARKER}, where it is not read; move it to environment/",
        )
    container = read_container(stated, definition, image, disk)
    step_levels = _step_levels(top, disk)
    all_levels = [[top, level] for level in step_levels] or [[top]]
    steps = [_read_step(levels, disk) for levels in all_levels]
    environment = container.environment
    for position, (step, levels) in enumerate(zip(steps, all_levels, strict=True)):
        _require_services(top.table.path, step.checker, environment)
        environment = _serving(environment, step.phase.network)
        checker = step.checker
        needed = any(_tests_download(level, disk) for level in levels)
        if checker.separate:
            own = _serving(checker.separate.environment, checker.phase.network, needed)
            checker = replace(checker, separate=replace(checker.separate, environment=own))
            steps[position] = replace(step, checker=checker)
        else:
            environment = _serving(environment, checker.phase.network, needed)
    metadata = top.table.child("metadata").fields
    first = steps[0]
    return Task(
        id=path.name,
        prompt=first.prompt,
        workdir=container.workdir,
        files=container.files,
        checker=first.checker,
        metadata=json.loads(json.dumps(metadata, default=str)),
        solution=first.solution,
        mcp_servers=_read_servers(stated),
        environment=environment,
        timeout_s=first.timeout_s,
        editable=read_editable(top.table.path, metadata, container.workdir),
        phase=first.phase,
        health=stated.health_check(),
        steps=steps if step_levels else (),
        final_step_scores=top.table.choice("multi_step_reward_strategy", "mean", "final") == "final",
    )


def _step_levels(top: Level, disk: TaskFiles) -> list[Level]:
    where = top.table.path
    levels: dict[str, Level] = {}
    for entry in items(where, "[[steps]]", top.table.fields.get("steps")):
        fields = table(where, "each of [[steps]]", entry)
        refuse_requests(f"{where}, [[steps]]", fields, _STEP_FIELDS)
        name = text(where, fields, "name", "each step's folder under steps/")
        require(name.lower() not in levels, f"{where} has the step {name} twice; rename one")
        folder = disk.within(_required(_required(top.folder, "steps"), name.lower()))
        levels[name.lower()] = Level(Table(where, "steps", fields), folder)
    return list(levels.values())


def _read_step(levels: Sequence[Level], disk: TaskFiles) -> Step:
    """Read the last of the levels as a step. A task without `[[steps]]` is its own only one."""
    top = levels[0]
    level = levels[-1]
    folder = Folder(level.folder)
    if history := folder.find("trajectory.json"):
        raise Unsupported(history, "starting from an earlier trajectory")
    agents = [each.table.child("agent") for each in levels]
    solution = folder.find("solution") or Folder(top.folder).find("solution")
    skills = top.table.child("environment").optional_text("skills_dir")
    step = Step(
        name=level.folder.name,
        prompt=_read_prompt(disk.within(_required(level.folder, "instruction.md")), skills),
        checker=read_checker(levels, disk),
        solution=read_solution(solution, disk, top.table.child("solution").variables()),
        phase=read_phase(agents),
        timeout_s=read_timeout_s(agents),
    )
    if level is top:
        return step
    workdir = folder.find("workdir")
    files = disk.scripts(workdir) if workdir else {}
    return replace(step, files=files, health=level.table.health_check(), min_scores=_read_min_scores(level.table))


def _read_min_scores(step: Table) -> dict[str, float]:
    stated = step.fields.get("min_reward", {})
    least = stated if isinstance(stated, dict) else {"reward": stated}
    numeric = all(type(value) in (int, float) for value in least.values())
    require(numeric, f"{step.path}: `min_reward` is {stated!r}; give a number, or a table of numbers")
    return least


def _tests_download(level: Level, disk: TaskFiles) -> bool:
    script = Folder(level.tests).find("test.sh")
    return bool(script and downloads(read_text(disk.within(script))))


def _serving(environment: Environment, phase: Network | None, downloading: bool = False) -> Environment:
    """Return an environment that is ready for one more phase, which may have its own network or download tools."""
    if phase is not None:
        return replace(environment, phased_network=True)
    if downloading and environment.wants_network:
        return replace(environment, network=True)
    return environment


def _require_services(where: Path, checker: Checker, environment: Environment) -> None:
    artifacts = checker.separate.artifacts if checker.separate else ()
    for service in {hook.service for hook in checker.collect} | {artifact.service for artifact in artifacts}:
        known = service == MAIN or service in environment.services
        require(known, f"{where} collects from the service {service}; add it to environment/docker-compose.yaml")


def _required(folder: Path, name: str) -> Path:
    if found := Folder(folder).find(name):
        return found
    raise InputError(f"{folder} has no {name}, which a Harbor task needs; add it")


def _read_prompt(path: Path, skills: str | None) -> str:
    prompt = _CANARY.sub("", read_text(path)).strip()
    require(prompt, f"{path} is empty; write the task's prompt in it")
    return f"{prompt}\n\nYour skills are in {skills}, each in a folder with a SKILL.md." if skills else prompt


def _read_servers(environment: Table) -> dict[str, McpServer | RemoteMcpServer]:
    where = environment.path
    name = environment.dotted("mcp_servers")
    servers: dict[str, McpServer | RemoteMcpServer] = {}
    for entry in items(where, name, environment.fields.get("mcp_servers")):
        server = Table(where, name, table(where, f"each of {name}", entry))
        key = re.sub(r"[^A-Za-z0-9-]", "-", text(where, server.fields, "name", "each MCP server's name"))
        transport = server.choice("transport", "stdio", "sse", "streamable-http", "http") or "sse"
        if transport == "stdio":
            arguments = list(map(str, items(where, "`args`", server.fields.get("args"))))
            servers[key] = McpServer(text(where, server.fields, "command", "each MCP server's program"), arguments)
        else:
            url = text(where, server.fields, "url", "each MCP server's address")
            headers = server.variables("headers")
            servers[key] = RemoteMcpServer(url, "sse" if transport == "sse" else "streamable-http", headers)
    return servers


HARBOR = FolderFormat(name="harbor", marker=MARKER, parts={"instruction.md", "tests"}, read=read)
