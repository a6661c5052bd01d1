"""A user's own harness, described in YAML. docs/harnesses.md gives the format."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from clawtree.actors.harness.folders import MAX_SENT_BYTES, SentFolder, read_folder
from clawtree.actors.harness.launch import HARNESS_FOLDER, MODEL_NAME, HarnessKind, Launch, json_file, typed_url
from clawtree.actors.harness.needs import OWN_HARNESS, Resources
from clawtree.actors.harness.runtimes import NODE_PATH, NodeProgram, PythonPackages, PythonProgram, node_mount
from clawtree.bench.formats.clawgym.services import read_requirements
from clawtree.core.errors import InputError, require
from clawtree.core.reading.plain_yaml import read_plain_yaml
from clawtree.core.sandboxing import PATH, Command, File
from clawtree.core.storage.disk import read_text, user_path
from clawtree.core.strings import closest_match

PYTHON_PACKAGES = "/opt/harness-packages"
NODE_PACKAGES = "/opt/node_modules"
"""Where Node looks for the packages of a program in /opt/harness, as it does in each folder above a program."""
_KEYS = ("callers", "command", "env", "files", "folder", "npm", "pip")
_PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_NPM_PACKAGE = re.compile(r"((?:@[\w.-]+/)?\w[\w.-]*)@(\d[\w.+-]*)")
_PIP_PACKAGE = re.compile(r"(\w[\w.-]*)==(\d[\w.+-]*)")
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
    packages: NodeProgram | PythonPackages | None = None
    """What its program needs, which appears beside /opt/harness."""
    sent: SentFolder | None = None
    """The contents of a `source` that is a folder, once they have been read for other nodes."""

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
        program = self.sent or self.source
        if isinstance(program, Path):
            fix = f"check its path, and put one of over {MAX_SENT_BYTES >> 20} MB on every node"
            require(program.is_dir(), f"the harness's folder {program} is missing; {fix}")
        elif program:
            program.install()
        if self.packages:
            self.packages.install()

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
        if program := self.sent or self.source:
            mounts[HARNESS_FOLDER] = str(program if isinstance(program, Path) else program.folder)
        if isinstance(self.source, NodeProgram):
            env["PATH"] = f"{HARNESS_FOLDER}/node_modules/.bin:{NODE_PATH}"
            mounts |= node_mount()
        elif isinstance(self.source, PythonProgram):
            env["PYTHONPATH"] = HARNESS_FOLDER
        elif isinstance(self.packages, NodeProgram):
            env["PATH"] = f"{NODE_PACKAGES}/.bin:{NODE_PATH}"
            mounts |= node_mount() | {NODE_PACKAGES: str(self.packages.folder / "node_modules")}
        elif self.packages:
            env = {"PYTHONPATH": PYTHON_PACKAGES, "PATH": f"{PYTHON_PACKAGES}/bin:{PATH}"}
            mounts[PYTHON_PACKAGES] = str(self.packages.folder)
        return Command(
            list(map(fill, self.argv)),
            env=env | {name: fill(value) for name, value in self.env.items()},
            stdin=launch.prompt.encode(),
            home={name: File(fill(text).encode()) for name, text in self.files.items()},
            mounts=mounts,
            any_caller=self.any_caller,
        )


def for_other_nodes(harness: HarnessKind, private: Iterable[Path]) -> HarnessKind:
    """Return an installed harness with all that another node needs of this one. `private` are the run's own paths."""
    if not isinstance(harness, CustomHarness):
        return harness
    if isinstance(harness.packages, PythonPackages):
        harness = replace(harness, packages=harness.packages.as_installed())
    if isinstance(harness.source, Path):
        harness = replace(harness, sent=read_folder(harness.source, private))
    return harness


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
    source, packages = _program(path, fields)
    harness = CustomHarness(
        argv=_argv(path, fields),
        env=_table(path, fields, "env"),
        files=_table(path, fields, "files"),
        source=source,
        packages=packages,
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


def _program(
    path: Path, fields: dict[str, Any]
) -> tuple[Path | NodeProgram | PythonProgram | None, NodeProgram | PythonPackages | None]:
    """Return a harness's `source` and `packages`. Without a folder, a single package is the program itself."""
    for key in ("folder", "npm"):
        require(isinstance(fields.get(key) or "", str), f"{path}: `{key}` takes one value")
    folder = (path.parent / user_path(fields["folder"])).resolve() if fields.get("folder") else None
    npm = fields.get("npm")
    pip = fields.get("pip")
    require(not (npm and pip), f"{path}: give only one of `npm` and `pip`; either can go with `folder`")
    if npm:
        pinned = _NPM_PACKAGE.fullmatch(npm)
        if pinned is None:
            raise InputError(f"{path}: `npm` needs an exact version, as in name@1.2.3")
        package = NodeProgram(*pinned.groups())
        return (folder, package) if folder else (package, None)
    if not folder and isinstance(pip, str) and (pinned := _PIP_PACKAGE.fullmatch(pip)):
        return PythonProgram(pinned[1], pinned[2]), None
    return folder, _python_packages(path, folder, pip) if pip else None


def _python_packages(path: Path, folder: Path | None, pip: Any) -> PythonPackages:
    """Read `pip`: a package, a list of them, or a requirements file in the harness's folder or beside its YAML."""
    if isinstance(pip, str) and pip.lower().endswith(".txt"):
        files = [top / user_path(pip) for top in (folder, path.parent) if top]
        file = next(filter(Path.is_file, files), None)
        if file is None:
            raise InputError(f"{path}: there is no {files[0]}; add it, or list the packages as `pip: [a, b]`")
        return PythonPackages(read_requirements(file, read_text(file)))
    listed = [pip] if isinstance(pip, str) else pip
    valid = isinstance(listed, list) and all(isinstance(each, str) for each in listed)
    require(valid, f"{path}: `pip` takes a list of packages, as in [a==1.2, b], or the name of a requirements.txt")
    return PythonPackages(read_requirements(path, "\n".join(listed)))
