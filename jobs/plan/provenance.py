"""Which software, model and harnesses a run works with, exactly enough to repeat it."""

import os
import platform
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from clawtree.actors.harness.custom import CustomHarness
from clawtree.actors.harness.launch import HarnessKind
from clawtree.actors.model_files.local import fetch_model
from clawtree.core.plugins import read_plugin
from clawtree.core.storage.disk import user_path
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.digests import digest, file_digests

_LIBRARIES = ("clawtree", "ray", "torch", "transformers", "tokenizers", "renderers", "peft", "math-verify")
_MODEL_FILES = ("*config.json", "*token*.json", "tokenizer.model", "vocab.json", "merges.txt", "chat_template.*")


def software(settings: Settings) -> dict[str, str]:
    """Return the versions of Python and of the libraries that can change a result, as this node has them."""
    found = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    versions = settings.engine.kind.versions
    if versions and not settings.endpoint.url:
        found |= versions(settings.engine)
    return found


def model(name: str, at_endpoint: bool) -> dict[str, Any]:
    """Return a model's name, hub revision and file digests. An endpoint reveals only the name."""
    if at_endpoint:
        return {"name": name, "revision": None, "files": {}}
    folder = fetch_model(name)
    revision = folder.name if folder.parent.name == "snapshots" else None
    weights = "model*.safetensors" if revision else "*.safetensors"  # Other programs may fetch more of a snapshot.
    paths = {path for pattern in (weights, *_MODEL_FILES) for path in folder.glob(pattern) if path.is_file()}
    return {"name": name, "revision": revision, "files": file_digests(paths, folder)}


def teacher(settings: Settings) -> dict[str, Any]:
    """Return what a run's teacher adds to the record of its model."""
    name = settings.algorithm.teacher
    return {"teacher": model(name, at_endpoint=False)} if name else {}


def harness_version(kind: HarnessKind) -> str:
    """Return a harness's version: a digest for a user's own, and Clawtree's version for the built-in one."""
    if not isinstance(kind, CustomHarness):
        return getattr(kind, "VERSION", None) or metadata.version("clawtree")
    if isinstance(kind.source, Path):
        return digest([replace(kind, source=None), file_digests(_program_files(kind.source), kind.source)])
    if kind.source:
        return f"{kind.source.name} {kind.source.version}, {digest(kind)}"
    return digest(kind)


def verifier_digest(settings: Settings) -> str | None:
    """Return a digest of the files of a user's own verifiers, if there are any. That of one file is its SHA-256."""
    if not settings.tasks.entries:
        return _verifier_digest(settings.verifier.name)
    digests = [_verifier_digest(entry.verifier) for entry in settings.tasks.entries]
    return digest(digests) if any(digests) else None


def _verifier_digest(name: str | None) -> str | None:
    path = user_path((name or "").rpartition(":")[0])
    if not path.is_file():
        return None
    own = file_digests([path], path.parent)[path.name]
    neighbours = read_plugin(name or "").neighbours
    return digest([own, neighbours]) if neighbours else own


def _program_files(top: Path) -> list[Path]:
    """List a harness's files, without what running it leaves behind: hidden folders, byte code and runs."""
    found = []
    for folder, children, names in os.walk(top):
        if "run.json" in names and "config.yaml" in names:
            children.clear()
            continue
        children[:] = [name for name in children if not name.startswith(".") and name != "__pycache__"]
        paths = [Path(folder, name) for name in names]
        found += [path for path in paths if path.is_file() and os.access(path, os.R_OK)]
    return found
