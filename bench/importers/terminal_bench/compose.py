"""Harbor's `environment/` for a Terminal-Bench 1 task.

Each such task has a Compose file, which mostly says what Harbor does anyway. Only the rest is kept, so most tasks come
out with a Dockerfile alone. The task's tests and solution stay out of its images, unless a Dockerfile or a volume names
them: `COPY . /app` would otherwise hand them to the agent.
"""

import json
import posixpath
import re
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import yaml

from clawtree.bench.formats.files import Tree
from clawtree.bench.formats.task_ref import Unsupported
from clawtree.bench.importers.draft import below, inside, text_file
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields
from clawtree.core.reading.plain_yaml import read_plain_yaml
from clawtree.core.storage.disk import read_text

MAIN = "main"
COMPOSE_FILE = "docker-compose.yaml"
SIDE_FOLDER = "compose-files"
"""Where the files of Compose go if the agent's image is built from a subfolder, which must not come to hold them."""
_PRIVATE = ("task.yaml", "run-tests.sh", "solution.sh", "solution.yaml", "tests", COMPOSE_FILE)
_VARIABLE = re.compile(r"\$\{(T_BENCH_\w+)(?::?-[^}]*)?\}|\$(T_BENCH_\w+)")
_VALUES = {
    "T_BENCH_TEST_DIR": "/tests",
    "T_BENCH_CONTAINER_LOGS_PATH": "/logs",
    "T_BENCH_CONTAINER_AGENT_LOGS_PATH": "/logs/agent",
}
_KEEP_ALIVE = (["sh", "-c", "sleep infinity"], ["sleep", "infinity"], "sleep infinity")
_NO_EFFECT = ("expose", "stdin_open", "tty", "restart")
_COPY = re.compile(r"^[ \t]*(?:COPY|ADD)[ \t]+((?:.*\\\r?\n)*.*)", re.IGNORECASE | re.MULTILINE)
_CMD = re.compile(r"^[ \t]*CMD[ \t]+((?:.*\\\r?\n)*.*)", re.IGNORECASE | re.MULTILINE)
_FROM = re.compile(r"^([ \t]*FROM[ \t]+)(?![ \t]|--platform)(?!.* import )", re.MULTILINE)


@dataclass(frozen=True)
class Converted:
    """A task's containers, in Harbor's terms."""

    files: Tree
    """The contents of `environment/`."""
    settings: Fields
    """The `[environment]` table."""
    withheld: set[str]
    """The task's paths that no container gets."""


def convert_environment(path: Path, tree: Tree) -> Converted:
    """Convert the Compose file at `path`. `tree` holds all of the task's files."""
    read_plain_yaml(path, allow_repeats=True)  # Names the line of a syntax error.
    try:
        return _convert(path, _substituted(yaml.safe_load(read_text(path))), tree)
    except (AttributeError, KeyError, TypeError, ValueError, yaml.YAMLError):
        raise InputError(f"{path} is not a valid Compose file; check it with `docker compose config`") from None


def _convert(path: Path, compose: Fields, tree: Tree) -> Converted:
    compose.pop("version", None)
    services = compose["services"]
    _rename_main(path, services)
    withheld = _withheld(services, tree)
    shared = {name: file for name, file in tree.items() if name not in withheld}
    for service in services.values():
        _detach_from_host(service, shared)

    main = services[MAIN]
    settings = _take_settings(main)
    context, files = _take_build(path, main, shared)
    if main.get("command") in _KEEP_ALIVE:
        del main["command"]
    services[MAIN] = {key: value for key, value in main.items() if value and key not in _NO_EFFECT}
    if compose == {"services": {MAIN: {}}}:
        return Converted(files, settings, withheld)

    if context != ".":
        for service in services.values():
            _move_paths(service)
        others = {name: file for name, file in shared.items() if not f"{name}/".startswith(f"{context}/")}
        is_mounted = f"{SIDE_FOLDER}/{context}" in json.dumps(services)
        files |= below(SIDE_FOLDER, shared if is_mounted else others)
        files[".dockerignore"] = text_file(f"{_text(files, '.dockerignore')}\n{SIDE_FOLDER}\n{COMPOSE_FILE}\n")
    written = yaml.safe_dump(compose, sort_keys=False)
    if unknown := _VARIABLE.search(written):
        raise Unsupported(path, f"the variable {unknown[1] or unknown[2]}")
    return Converted(files | {COMPOSE_FILE: text_file(written)}, settings, withheld)


def _substituted(value: Any) -> Any:
    """Fill in the variables of Terminal-Bench that are paths in a container."""
    if isinstance(value, dict):
        return {key: _substituted(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_substituted, value))
    if isinstance(value, str):
        return _VARIABLE.sub(lambda found: _VALUES.get(found[1] or found[2], found[0]), value)
    return value


def _rename_main(path: Path, services: Fields) -> None:
    """Give the agent's service the name that Harbor knows it by."""
    marked = [name for name, each in services.items() if "CLIENT_CONTAINER_NAME" in each.get("container_name", "")]
    old = marked[0] if marked else "client"
    require(old in services, f"{path} has no service for the agent; name one `client`")
    require(old == MAIN or MAIN not in services, f"{path} has a side service named `{MAIN}`; rename it")
    services[MAIN] = services.pop(old)
    for service in services.values():
        needed = service.get("depends_on", [])
        if old in needed and isinstance(needed, dict):
            needed[MAIN] = needed.pop(old)
        elif old in needed:
            needed[needed.index(old)] = MAIN


def _withheld(services: Fields, tree: Tree) -> set[str]:
    named = set()
    for service in services.values():
        named |= {posixpath.normpath(source) for source in map(_source, service.get("volumes", []))}
        if "build" in service:
            context, dockerfile = _build_paths(service)
            for arguments in _COPY.findall(_text(tree, dockerfile)):
                sources = re.findall(r"[^\s\\\"\[\],]+", arguments)[:-1]
                named |= {posixpath.normpath(f"{context}/{source}") for source in sources}
    patterns = [pattern for pattern in named if pattern.partition("/")[0].lower() in _PRIVATE]
    return {
        name
        for name in tree
        if name.partition("/")[0].lower() in _PRIVATE
        and not any(fnmatch(name, pattern) or fnmatch(name, f"{pattern}/*") for pattern in patterns)
    }


def _detach_from_host(service: Fields, tree: Tree) -> None:
    """Drop what only one attempt on a machine could have: ports, names, and the folders of Terminal-Bench's logs."""
    service.pop("ports", None)
    if "build" in service:
        service.pop("image", None)
    if "volumes" in service:
        service["volumes"] = [volume for volume in service["volumes"] if "T_BENCH_TASK_" not in _source(volume)]
    name = service.pop("container_name", "")
    if name and any(file and name.encode() in file.data for file in tree.values()):
        networks = service.get("networks") or ["default"]
        service["networks"] = {network: {"aliases": [name]} for network in networks}


def _take_settings(main: Fields) -> Fields:
    """Move what task.toml can say out of the agent's service."""
    from docker.errors import DockerException
    from docker.utils import parse_bytes

    settings: Fields = {"network_mode": "no-network" if main.get("network_mode") == "none" else "public"}
    if main.get("network_mode") == "none":
        del main["network_mode"]
    if "image" in main:
        settings["docker_image"] = main.pop("image")
    if "working_dir" in main:
        keeps_alive = main.get("command") in _KEEP_ALIVE and "entrypoint" not in main
        settings["workdir"] = main.pop("working_dir") if keeps_alive else main["working_dir"]
    resources = main.pop("deploy", {}).get("resources", {})
    limits = resources.get("limits", {})
    if memory := main.pop("mem_limit", limits.get("memory")):
        try:
            settings["memory_mb"] = int(parse_bytes(memory)) >> 20
        except DockerException as error:
            raise ValueError(memory) from error
    if cpus := main.pop("cpus", limits.get("cpus")):
        settings["cpus"] = max(1, round(float(cpus)))
    if resources.get("reservations", {}).get("devices"):
        settings["gpus"] = 1
    variables = main.pop("environment", {})
    if isinstance(variables, list):
        variables = dict(variable.split("=", 1) for variable in variables if "=" in variable)
    stated = {key: value if isinstance(value, str) else json.dumps(value) for key, value in variables.items()}
    return settings | {"env": {"TEST_DIR": "/tests"} | stated}


def _take_build(path: Path, main: Fields, tree: Tree) -> tuple[str, Tree]:
    """Return the folder that the agent's image is built from, and its files with the Dockerfile on top."""
    if "build" not in main:
        return "", {}
    context, name = _build_paths(main)
    require(tree.get(name), f"{path} builds from {name}, which the task does not have; add it")
    dockerfile = _text(tree, name)
    if platform := main.pop("platform", None):
        dockerfile = _FROM.sub(lambda start: f"{start[1]}--platform={platform} ", dockerfile)
    if "command" not in main and (commands := _CMD.findall(dockerfile)):
        command = re.sub(r"\\\r?\n", "", commands[-1]).strip().replace("$", "$$")
        main["command"] = json.loads(command) if command.startswith("[") else ["sh", "-c", command]
    options = main["build"] if isinstance(main["build"], dict) else {}
    main["build"] = {key: value for key, value in options.items() if key not in ("context", "dockerfile")}
    files = tree if context == "." else inside(context, tree)
    return context, files | {"Dockerfile": text_file(dockerfile)}


def _build_paths(service: Fields) -> tuple[str, str]:
    """Return a service's build context and Dockerfile, relative to the task."""
    build = service["build"] if isinstance(service["build"], dict) else {"context": service["build"]}
    context = posixpath.normpath(build.get("context", "."))
    return context, posixpath.normpath(posixpath.join(context, build.get("dockerfile", "Dockerfile")))


def _move_paths(service: Fields) -> None:
    """Follow the move of a task's files into `SIDE_FOLDER`."""

    def moved(path: str) -> str:
        return f"./{posixpath.normpath(f'{SIDE_FOLDER}/{path}')}"

    build = service.get("build")
    if isinstance(build, str):
        service["build"] = moved(build)
    elif build and ("context" in build or "dockerfile" in build):
        build["context"] = moved(build.get("context", "."))
    for position, volume in enumerate(service.get("volumes", [])):
        source = _source(volume)
        if source.startswith(".") and isinstance(volume, dict):
            volume["source"] = moved(source)
        elif source.startswith("."):
            service["volumes"][position] = moved(source) + volume.removeprefix(source)
    if listed := service.get("env_file"):
        service["env_file"] = list(map(moved, [listed] if isinstance(listed, str) else listed))


def _source(volume: str | Fields) -> str:
    return volume.get("source", "") if isinstance(volume, dict) else volume.partition(":")[0]


def _text(tree: Tree, name: str) -> str:
    file = tree.get(name)
    return file.data.decode("utf-8-sig", errors="replace") if file else ""
