"""What a Dockerfile says of its last stage, without building it."""

import json
import posixpath
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from clawtree.bench.formats.files import Tree
from clawtree.bench.formats.task_ref import Unsupported
from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import read_text

_KNOWN = re.compile(
    "ADD|ARG|CMD|COPY|ENTRYPOINT|ENV|EXPOSE|FROM|HEALTHCHECK|LABEL|MAINTAINER|ONBUILD|RUN|SHELL|STOPSIGNAL|USER|VOLUME"
    "|WORKDIR"
)
_BUILDKIT_FLAG = re.compile(r"(?:--\S+\s+)*?(--(?:mount|network|security|chmod|link|parents|exclude|checksum))\b")
_TAKEN = re.compile(r"/(usr|etc|bin|sbin|lib\w*|proc|dev)(/|$)|/(root|tmp|opt)$")
"""Without an image, these folders are the host's or the harness's."""


@dataclass(frozen=True)
class Instruction:
    where: str
    name: str
    arguments: str


class Dockerfile:
    """A parsed Dockerfile. Its last stage is the one that makes the task's image."""

    def __init__(self, path: Path) -> None:
        self.text = read_text(path)
        self._all = _parse(path, self.text)
        stages = [position for position, step in enumerate(self._all) if step.name == "FROM"]
        require(stages, f"{path} has no FROM; start it with the image to build on")
        self._stage = self._all[stages[-1] :]

    def last(self, name: str) -> Instruction | None:
        """Return the last instruction of this name in the last stage."""
        return next((step for step in reversed(self._stage) if step.name == name), None)

    def require_classic(self) -> None:
        """Refuse what Docker's classic builder cannot build."""
        for step in self._all:
            if "<<" in step.arguments and not all(_KNOWN.fullmatch(later.name) for later in self._all):
                raise Unsupported(step.where, "a here-document, which needs BuildKit,", "name a built image")
            require(_KNOWN.fullmatch(step.name), f"{step.where}: {step.name} is no Dockerfile instruction; correct it")
            if flag := _BUILDKIT_FLAG.match(step.arguments):
                raise Unsupported(step.where, f"{step.name} {flag[1]}, which needs BuildKit,", "name a built image")

    @property
    def workdir(self) -> str | None:
        """The last stage's working directory, or `None` where only the image can tell."""
        folder = ""
        for step in self._stage:
            if step.name == "WORKDIR":
                folder = posixpath.normpath(posixpath.join(folder, step.arguments.strip("\"'")))
        return folder if folder.startswith("/") and "$" not in folder else None

    def without_image(self, context: Tree, workdir: str) -> tuple[Tree, dict[str, str]] | None:
        """Return the workspace and the variables, if they are all that the file adds to its base image.

        Such a task can run without Docker. The file must have only `FROM`, `WORKDIR`, `ENV`, and `COPY` into the
        workspace, with no flags, variables or wildcards.
        """
        files: Tree = {}
        variables: dict[str, str] = {}
        folder = "/"
        if len(self._stage) != len(self._all) or _TAKEN.match(workdir):
            return None
        for step in self._stage[1:]:
            words = _words(step.arguments)
            if not words or re.search(r"^--|[$*?]", step.arguments):
                return None
            if step.name == "WORKDIR":
                folder = posixpath.join(folder, " ".join(words))
            elif step.name == "ENV" and "=" not in words[0]:
                variables[words[0]] = " ".join(words[1:])
            elif step.name == "ENV":
                variables |= {name: value for name, _, value in (word.partition("=") for word in words)}
            elif step.name != "COPY" or not _copy(step.where, context, words, folder, workdir, files):
                return None
        return files, variables


def _parse(path: Path, text: str) -> list[Instruction]:
    """Split a Dockerfile into instructions. As in Docker, comments and blank lines do not end a continued one."""
    numbered = [(number, line.rstrip()) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, line) for number, line in numbered if line and not line.lstrip().startswith("#")]
    lines.append((len(numbered) + 1, ""))  # This ends an instruction whose last line ends in a backslash.
    steps = []
    pending = ""
    first_line = 0
    for number, line in lines:
        if not pending:
            first_line = number
        pending += line.removesuffix("\\")
        if pending.strip() and not line.endswith("\\"):
            name, *arguments = pending.split(None, 1)
            steps.append(Instruction(f"{path}, line {first_line}", name.upper(), "".join(arguments)))
            pending = ""
    return steps


def _words(arguments: str) -> list[str]:
    """Split an instruction's arguments, in JSON or shell form. Malformed ones give no words."""
    try:
        return list(map(str, json.loads(arguments))) if arguments.startswith("[") else shlex.split(arguments)
    except ValueError:
        return []


def _copy(where: str, context: Tree, words: list[str], folder: str, workdir: str, files: Tree) -> bool:
    """Apply one `COPY` to `files`, and return whether all of it lands in the workspace."""
    *sources, named = words
    target = posixpath.normpath(posixpath.join(folder, named))
    if not sources or not f"{target}/".startswith(f"{workdir}/"):
        return False
    inner = posixpath.relpath(target, workdir)
    is_folder = named.endswith(("/", "/.")) or named == "." or inner == "." or _has_folder(files, inner)
    for source in (posixpath.normpath(source.lstrip("/")) for source in sources):
        if context.get(source):
            copied = {posixpath.basename(source) if is_folder else ".": context[source]}
        elif source == "." or source in context:
            prefix = "" if source == "." else f"{source}/"
            copied = {name.removeprefix(prefix): file for name, file in context.items() if name.startswith(prefix)}
            copied["."] = None
        else:
            raise InputError(f"{where}: {source} is not beside the Dockerfile; add it, or correct the name")
        files |= {posixpath.normpath(f"{inner}/{name}"): file for name, file in copied.items()}
    files.pop(".", None)
    return True


def _has_folder(files: Tree, name: str) -> bool:
    return any(f"{other}/".startswith(f"{name}/") and (other != name or not file) for other, file in files.items())
