"""A Dockerfile with its build context, and what can be known of it without building it."""

import posixpath
import re
import shlex
from pathlib import Path

from clawtree.bench.formats.files import Folder, TaskFiles, Tree
from clawtree.core.errors import require
from clawtree.core.reading.dockerfile import Instruction, parse
from clawtree.core.sandboxing import File
from clawtree.core.storage.disk import read_text

_NOT_A_PLAIN_PATH = re.compile(r"[$*?\[]|://|^git@")


class Dockerfile:
    """A parsed Dockerfile, of which one stage makes the image: `target`, or else the last."""

    def __init__(self, path: Path, target: str | None = None) -> None:
        self._text = read_text(path)
        stages = parse(self._text, str(path)).stages
        if target:
            stages = [stage for stage in stages if stage.name == target.lower()]
            require(stages, f"{path} has no stage {target}; correct the build's `target`")
        self._stage = stages[-1].instructions

    @property
    def workdir(self) -> str | None:
        """The stage's working directory, or `None` where only the image can tell."""
        folder = ""
        for step in self._stage:
            if step.name == "WORKDIR":
                folder = posixpath.normpath(posixpath.join(folder, step.arguments.strip("\"'")))
        return folder if folder.startswith("/") and "$" not in folder else None

    def context(self, folder: Path, disk: TaskFiles) -> Tree:
        """Return the build context in a folder, with this file as its `Dockerfile`. It must hold what is copied."""
        context = without_ignored(Folder(folder), disk.tree(folder) | {"Dockerfile": File(self._text.encode())})
        for step in self._stage:
            for source in _sources(step):
                found = source == "." or source in context
                require(found, f"{step.where}: {source} is not beside the Dockerfile; add it, or correct the name")
        return context

    def inputs(self, context: Tree, workdir: str) -> Tree:
        """Return the files that the image has in the workspace, where that is known without building it.

        It is if the stage has only `WORKDIR`, `ENV` and `COPY` into the workspace, with no flags or wildcards.
        """
        files: Tree = {}
        folder = ""
        for step in self._stage:
            words = _words(step)
            if step.name == "WORKDIR":
                folder = posixpath.join(folder, " ".join(words))
            elif step.name != "ENV":
                is_plain = step.name == "COPY" and not step.flags and len(_sources(step)) == len(words) - 1 > 0
                if not (is_plain and _copy(step, context, folder, workdir, files)):
                    return {}
        return files


def without_ignored(folder: Folder, context: Tree) -> Tree:
    """Apply the folder's .dockerignore to its build context."""
    rules = folder.find(".dockerignore")
    if rules is None:
        return context
    from docker.utils.build import PatternMatcher

    lines = (line.strip() for line in read_text(rules).splitlines())
    ignored = PatternMatcher([line for line in lines if line and not line.startswith("#")]).matches
    return {name: file for name, file in context.items() if name == "Dockerfile" or not ignored(name)}


def _sources(step: Instruction) -> list[str]:
    """Return the plain paths that a `COPY` or an `ADD` takes from the build context."""
    if step.name not in ("COPY", "ADD") or step.flag("from") or step.heredocs:
        return []
    plain = (word for word in _words(step)[:-1] if not _NOT_A_PLAIN_PATH.search(word))
    return [posixpath.normpath(f"/{word.lstrip('/')}").lstrip("/") or "." for word in plain]


def _words(step: Instruction) -> list[str]:
    """Split an instruction's arguments, in JSON or shell form. Malformed ones give no words."""
    try:
        return step.json_words() or shlex.split(step.arguments)
    except ValueError:
        return []


def _copy(step: Instruction, context: Tree, folder: str, workdir: str, files: Tree) -> bool:
    """Apply one `COPY` in `folder` to `files`, and return whether all of it lands in the workspace."""
    named = _words(step)[-1]
    target = posixpath.normpath(posixpath.join(folder, named))
    if "$" in target or not f"{target}/".startswith(f"{workdir}/"):
        return False
    inner = posixpath.relpath(target, workdir)
    is_folder = named.endswith(("/", "/.")) or named == "." or inner == "." or _has_folder(files, inner)
    for source in _sources(step):
        if context.get(source):
            copied = {posixpath.basename(source) if is_folder else ".": context[source]}
        else:
            prefix = "" if source == "." else f"{source}/"
            copied = {name.removeprefix(prefix): file for name, file in context.items() if name.startswith(prefix)}
            copied["."] = None
        files |= {posixpath.normpath(f"{inner}/{name}"): file for name, file in copied.items()}
    files.pop(".", None)
    return True


def _has_folder(files: Tree, name: str) -> bool:
    return any(f"{other}/".startswith(f"{name}/") and (other != name or not file) for other, file in files.items())
