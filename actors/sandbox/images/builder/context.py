"""A build's context: what .dockerignore leaves of it, and the part that one COPY needs."""

from collections.abc import Sequence
from hashlib import sha256
from pathlib import PurePosixPath

from clawtree.actors.sandbox.images.builder.copier import cleaned, pattern
from clawtree.actors.sandbox.images.cache import key_of
from clawtree.core.sandboxing import Files

_IGNORE_FILES = ("Dockerfile.dockerignore", ".dockerignore")


def digest_files(files: Files) -> str:
    return key_of(
        {name: file and (sha256(file.data).hexdigest(), file.executable, file.link) for name, file in files.items()}
    )


def without_ignored(context: Files) -> Files:
    """Return the files that the context's .dockerignore does not leave out."""
    ignore_file = next(filter(None, map(context.get, _IGNORE_FILES)), None)
    if ignore_file is None:
        return context
    lines = [line.strip() for line in ignore_file.data.decode("utf-8-sig", "replace").splitlines()]
    globs = [line for line in lines if line and not line.startswith("#")]
    rules = [(glob.startswith("!"), pattern(cleaned(glob.removeprefix("!").strip()))) for glob in reversed(globs)]

    def is_kept(name: str) -> bool:
        paths = _with_parents(name)
        return next((negated for negated, rule in rules if any(map(rule.fullmatch, paths))), True)

    return {name: file for name, file in context.items() if is_kept(name)}


def needed_by(sources: Sequence[str], context: Files) -> Files:
    """Return the files that these sources can reach, so that tasks which differ only in others share the step."""
    paths = list(map(cleaned, sources))
    rules = list(map(pattern, paths))
    ways_in = [pattern(parent) for path in paths for parent in _with_parents(path)]
    links = [name for name, file in context.items() if file and file.link]
    if "" in paths or any(rule.fullmatch(link) for rule in ways_in for link in links):
        return context
    return {
        name: file
        for name, file in context.items()
        if any(rule.fullmatch(path) for path in _with_parents(name) for rule in rules)
    }


def _with_parents(name: str) -> list[str]:
    return [name, *map(str, PurePosixPath(name).parents[:-1])]
