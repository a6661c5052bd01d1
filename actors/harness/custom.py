"""A user's own harness, described in YAML. docs/harnesses.md gives the format."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from clawtree.actors.harness.launch import HARNESS_FOLDER, MODEL_NAME, Launch, json_file, typed_url
from clawtree.actors.harness.needs import OWN_HARNESS, Resources
from clawtree.actors.harness.runtimes import NODE_PATH, NodeProgram, PythonProgram, node_mount
from clawtree.core.errors import InputError, require
from clawtree.core.reading.plain_yaml import read_plain_yaml
from clawtree.core.sandboxing import Command, File
from clawtree.core.storage.disk import user_path
from clawtree.core.strings import closest_match

_KEYS = ("callers", "command", "env", "files", "folder", "npm", "pip")
_PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_NAMES = ("url", "key", "model", "prompt", "workdir", "context", "max_tokens", "timeout_s", "mcp_servers")


@dataclass(frozen=True)
class CustomHarness:
    """A harness from a YAML file. Its command, variables and files are templates with `{{name}}` placeholders."""

    argv: list[str]
    env: dict[str, str]
    files: dict[str, str]
    source: Path | NodeProgram | PythonProgram | None
    """What appears at /opt/harness."""
    any_caller: bool = False

    @property
    def templates(self) -> list[str]:
        return [*self.argv, *self.env.values(), *self.files.values()]

    @property
    def SPEAKS_MCP(self) -> bool:
        return "mcp_servers" in _PLACEHOLDER.findall(" ".join(self.templates))

    @property
    def NEEDS(self) -> Resources:
        return OWN_HARNESS

    def install(self) -> None:
        if isinstance(self.source, Path):
            require(self.source.is_dir(), f"the harness's folder {self.source} is missing; it must be on every node")
        elif self.source:
            self.source.install()

    def command(self, launch: Launch) -> Command:
        values = vars(launch) | {
            "model": MODEL_NAME,
            "timeout_s": launch.patience_s,
            "mcp_servers": json_file(launch.mcp_table(typed_url)).data.decode(),
        }

        def fill(text: str) -> str:
            return _PLACEHOLDER.sub(lambda match: str(values[match[1]]), text)

        env = {}
        mounts = {}
        if isinstance(self.source, Path):
            mounts[HARNESS_FOLDER] = str(self.source)
        elif self.source:
            mounts[HARNESS_FOLDER] = str(self.source.folder)
        if isinstance(self.source, NodeProgram):
            env["PATH"] = f"{HARNESS_FOLDER}/node_modules/.bin:{NODE_PATH}"
            mounts |= node_mount()
        elif isinstance(self.source, PythonProgram):
            env["PYTHONPATH"] = HARNESS_FOLDER
        return Command(
            list(map(fill, self.argv)),
            env=env | {name: fill(value) for name, value in self.env.items()},
            stdin=launch.prompt.encode(),
            home={name: File(fill(text).encode()) for name, text in self.files.items()},
            mounts=mounts,
            any_caller=self.any_caller,
        )


def read_harness(path: Path) -> CustomHarness:
    """Read and check a harness's YAML file."""
    fields = read_plain_yaml(path, allow_repeats=True)
    if not isinstance(fields, dict):
        raise InputError(f"{path} must hold `key: value` lines, with at least `command`")
    fields = {key.strip().lower(): value for key, value in fields.items()}
    for key in fields:
        require(key in _KEYS, f"{path}: there is no key `{key}`; did you mean `{closest_match(key, _KEYS)}`?")
    callers = str(fields.get("callers") or "harness").strip().lower()
    require(callers in ("harness", "any"), f"{path}: `callers: {callers}` is not known; use `harness` or `any`")
    harness = CustomHarness(
        argv=_argv(path, fields),
        env=_table(path, fields, "env"),
        files=_table(path, fields, "files"),
        source=_source(path, fields),
        any_caller=callers == "any",
    )
    for name in map(PurePosixPath, harness.files):
        require(not name.is_absolute() and ".." not in name.parts, f"{path}: name `{name}` relative to the home folder")
    for text in harness.templates:
        for name in _PLACEHOLDER.findall(text):
            require(name in _NAMES, f"{path}: there is no placeholder `{name}`; use one of: {', '.join(_NAMES)}")
            # Inside a longer text it could be read as shell syntax, or break a file's quoting.
            alone = name != "prompt" or _PLACEHOLDER.fullmatch(text)
            require(alone, f"{path}: {{{{prompt}}}} must be a whole argument, variable or file")
    return harness


def _argv(path: Path, fields: dict[str, Any]) -> list[str]:
    argv = fields.get("command")
    if isinstance(argv, str):
        try:
            argv = shlex.split(_PLACEHOLDER.sub(r"{{\1}}", argv))  # Without its spaces, `{{ url }}` is one word.
        except ValueError as error:
            raise InputError(f"{path}: `command` cannot be split into words ({error}); correct its quotes") from None
    if not (argv and isinstance(argv, list) and all(isinstance(word, str) for word in argv)):
        raise InputError(f"{path} needs a `command`: one line, or a list of words")
    return argv


def _table(path: Path, fields: dict[str, Any], key: str) -> dict[str, str]:
    table = fields.get(key) or {}
    valid = isinstance(table, dict) and all(isinstance(value, str) for value in table.values())
    require(valid, f"{path}: `{key}` must hold `name: text` lines")
    return table


def _source(path: Path, fields: dict[str, Any]) -> Path | NodeProgram | PythonProgram | None:
    given = [(key, fields[key]) for key in ("folder", "npm", "pip") if fields.get(key)]
    require(len(given) <= 1, f"{path}: give only one of `folder`, `npm` and `pip`")
    if not given:
        return None
    key, value = given[0]
    require(isinstance(value, str), f"{path}: `{key}` takes one value")
    if key == "folder":
        return (path.parent / user_path(value)).resolve()
    mark = "@" if key == "npm" else "=="
    pinned = re.fullmatch(rf"((?:@[\w.-]+/)?\w[\w.-]*){mark}(\d[\w.+-]*)", value)
    if pinned is None:
        raise InputError(f"{path}: `{key}` needs an exact version, as in name{mark}1.2.3")
    name, version = pinned.groups()
    return NodeProgram(name, version) if key == "npm" else PythonProgram(name, version)
