"""The run folder: its lock, settings, starts, metrics and summary."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from clawtree.core.errors import InputError, require
from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.disk import user_path, write_atomically
from clawtree.core.storage.rollout_index import save_index
from clawtree.core.storage.rollout_log import read_rollouts

VERSION = 1
STARTS_VERSION = 1
_MARKER = "run.json"
_STARTS = "rollouts/starts.jsonl"
"""It says which rollouts count, so it is appended to, mirrored and restored with them."""


@dataclass(frozen=True)
class LaunchRecord:
    """What one start of a run worked with."""

    time: str
    step: int
    settings: dict[str, Any]
    software: dict[str, str]
    model: dict[str, Any]
    harnesses: dict[str, str]
    verifier: str | None
    digests: dict[str, str]
    """Of the tasks that it evaluates on, by id."""
    categories: dict[str, str]
    void: list[str]
    """The evaluation rollouts that no longer count from this start on."""
    segment: int = 0
    """The number of its first file of rollouts. With 0, no training rollout up to its own is used again."""


class RunFolder:
    """Held by one process at a time, as a context manager."""

    def __init__(self, path: Path, job: str) -> None:
        self.path = user_path(path).absolute()
        self.job = job
        self.config = self.path / "config.yaml"
        self._metrics = self.path / "metrics.jsonl"
        self._summary = self.path / "summary.json"

    def __enter__(self) -> Self:
        marker = self.path / _MARKER
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            if not marker.exists():
                visible = [entry for entry in self.path.iterdir() if not entry.name.startswith(".")]
                require(not visible, f"run.dir={self.path} holds other files; name a new or empty folder")
                write_atomically(marker, json.dumps({"version": VERSION, "job": self.job}) + "\n")
            job = _read_job(marker)
            require(job == self.job, f"{self.path} holds a run of `{job}`; name another run.dir")
            self._lock = (self.path / ".lock").open("w")
        except OSError as error:
            raise InputError(f"run.dir={self.path} cannot be used: {error.strerror}; name another folder") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise InputError(f"another process is running in {self.path}; stop it, or name another run.dir") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def has_scores(self) -> bool:
        return (self.path / "rollouts").exists() and any(r.score is not None for r in read_rollouts(self.path))

    def write_config(self, config: dict[str, Any]) -> None:
        write_atomically(self.config, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def append_launch(self, start: LaunchRecord) -> None:
        path = self.path / _STARTS
        path.parent.mkdir(exist_ok=True)
        torn = path.exists() and path.read_bytes()[-1:] not in (b"", b"\n")
        with path.open("a") as file:
            file.write("\n" * torn + json.dumps({"version": STARTS_VERSION, **asdict(start)}) + "\n")
            file.flush()
            os.fsync(file.fileno())

    def append_metrics(self, line: dict[str, Any]) -> None:
        with self._metrics.open("a") as file:
            file.write(json.dumps(line) + "\n")

    def read_metrics(self) -> list[dict[str, Any]]:
        """Without a line that is being written, or that a crash tore."""
        return [line for line in _read_lines(self._metrics) if isinstance(line, dict) and "step" in line]

    def rewind_metrics(self, step: int) -> list[dict[str, Any]]:
        """Drop the lines past `step`, whose updates no checkpoint holds, and return the rest."""
        kept = [line for line in self.read_metrics() if line["step"] <= step]
        self._write_metrics(kept)
        return kept

    def amend_metrics(self, step: int, values: Mapping[str, float]) -> None:
        self._write_metrics([{**line, **values} if line["step"] == step else line for line in self.read_metrics()])

    def read_summary(self) -> dict[str, Any]:
        return _read_json(self._summary) if self._summary.exists() else {}

    def write_summary(self, summary: dict[str, Any]) -> None:
        """Each step and each job ends with one, so this is also when the index of rollouts catches up."""
        write_atomically(self._summary, json.dumps(summary, indent=2) + "\n")
        save_index(self.path)

    def _write_metrics(self, lines: list[dict[str, Any]]) -> None:
        write_atomically(self._metrics, "".join(json.dumps(line) + "\n" for line in lines))


def is_run(path: str | os.PathLike[str]) -> bool:
    return (user_path(path) / _MARKER).is_file()


def open_run(path: str | os.PathLike[str]) -> RunFolder:
    """For reading, so it is not locked, and the run may be live."""
    marker = user_path(path) / _MARKER
    require(marker.is_file(), f"{path} is not a run folder, since it has no {_MARKER}; give the run.dir of a run")
    return RunFolder(marker.parent, _read_job(marker))


def read_launches(run_dir: Path) -> list[LaunchRecord]:
    """Oldest first. A run from before they were recorded has none."""
    path, starts = run_dir / _STARTS, []
    try:
        for line in _read_lines(path):
            version = line.pop("version")
            require(version <= STARTS_VERSION, f"{path} has format version {version}; upgrade Clawtree")
            starts.append(LaunchRecord(**line))
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged; restore it, or name another run.dir") from None
    return starts


def invalidated_rollouts(run_dir: Path) -> set[str]:
    return {rollout for start in read_launches(run_dir) for rollout in start.void}


def evaluation_rollouts(run_dir: Path) -> Iterator[Rollout]:
    """Those that are scored, and still count."""
    void = invalidated_rollouts(run_dir)
    for rollout in read_rollouts(run_dir) if (run_dir / "rollouts").exists() else ():
        if rollout.phase == "eval" and rollout.score is not None and rollout.id not in void:
            yield rollout


def _read_job(marker: Path) -> str:
    stored = _read_json(marker)
    require({"version", "job"} <= set(stored), f"{marker} is damaged; restore it, or name another run.dir")
    require(stored["version"] <= VERSION, f"{marker} has format version {stored['version']}; upgrade Clawtree")
    return stored["job"]


def _read_lines(path: Path) -> Iterator[dict[str, Any]]:
    for text in path.read_bytes().splitlines() if path.exists() else []:
        try:
            yield json.loads(text)
        except ValueError:
            continue  # Torn by a crash.


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, TypeError):
        raise InputError(f"{path} is damaged; restore it, or name another run.dir") from None
