"""The run folder: its lock, settings, launch records, metrics and summary."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from clawtree.core.errors import InputError, require
from clawtree.core.records.outline import Outline
from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.disk import exclusive, user_path, write_atomically
from clawtree.core.storage.journal import Journal
from clawtree.core.storage.rollout_log import read_outlines, read_rollout
from clawtree.core.strings import split_list

VERSION = 1
LAUNCHES_VERSION = 2
"""Version 1 holds each of `_LIST_SETTINGS` as comma-separated text, or null."""
_MARKER = "run.json"
LAUNCHES_FILE = "rollouts/starts.jsonl"
"""Launch records say which rollouts count, so they are appended to, mirrored and restored with the rollouts."""
TRAINED_FILE = "rollouts/trained.jsonl"
"""The ids of each step's rollouts, by group. A line replaces any earlier ones from its step on, which a kill undid."""
TRAINED_VERSION = 1
_LIST_SETTINGS = {
    "harness.name": str,
    "harness.weights": float,
    "algorithm.labels": str,
    "engine.urls": str,
    "learner.lora_targets": str,
    "sft.data": str,
    "devices.addresses": str,
}
"""The settings that became lists in version 2 of the launch records, each with the type of its items."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LaunchRecord:
    """What one launch of a run worked with. A run has one for its start, and one for each resume."""

    time: str
    step: int
    settings: dict[str, Any]
    """Every setting, by its dotted key."""
    software: dict[str, str]
    model: dict[str, Any]
    harnesses: dict[str, str]
    verifier: str | None
    digests: dict[str, str]
    """The digest of each task that it evaluates on, by id."""
    categories: dict[str, str]
    void: list[str]
    """The ids of the evaluation rollouts that this launch invalidated, because a task or the model had changed."""
    segment: int = 0
    """The number of its first segment of rollouts. With 0, no training rollout up to its own is reused."""


class RunFolder:
    """A run's folder. Entering it as a context manager creates it and locks out other processes."""

    def __init__(self, path: Path, job: str) -> None:
        self.path = user_path(path).absolute()
        self.job = job
        self.config = self.path / "config.yaml"
        self._metrics = Journal(self.path / "metrics.jsonl", durable=False)
        self._summary = self.path / "summary.json"
        self._lock = ExitStack()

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
            busy = f"another process is running in {self.path}; stop it, or name another run.dir"
            self._lock.enter_context(exclusive(self.path / ".lock", busy))
        except OSError as error:
            raise InputError(f"run.dir={self.path} cannot be used: {error.strerror}; name another folder") from None
        log.debug("Holding the run folder %s for `%s`", self.path, self.job)
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def has_scores(self) -> bool:
        return any(outline.score is not None for outline in read_outlines(self.path))

    def write_config(self, config: dict[str, Any]) -> None:
        write_atomically(self.config, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def append_launch(self, launch: LaunchRecord) -> None:
        Journal(self.path / LAUNCHES_FILE).append_record(LAUNCHES_VERSION, asdict(launch))

    def append_metrics(self, line: dict[str, Any]) -> None:
        self._metrics.append(line)

    def read_metrics(self) -> list[dict[str, Any]]:
        """Return each step's metrics, without a line that is being written or that a crash tore."""
        return [line for _, line in self._metrics.read() if isinstance(line, dict) and "step" in line]

    def rewind_metrics(self, step: int) -> list[dict[str, Any]]:
        """Drop the lines past `step`, whose updates no checkpoint holds, and return the rest."""
        kept = [line for line in self.read_metrics() if line["step"] <= step]
        self._write_metrics(kept)
        return kept

    def amend_metrics(self, step: int, values: Mapping[str, float]) -> None:
        """Add values to the line of a step that is already written."""
        self._write_metrics([{**line, **values} if line["step"] == step else line for line in self.read_metrics()])

    def read_summary(self) -> dict[str, Any]:
        return _read_json(self._summary) if self._summary.exists() else {}

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self._summary, json.dumps(summary, indent=2) + "\n")

    def _write_metrics(self, lines: list[dict[str, Any]]) -> None:
        write_atomically(self._metrics.path, "".join(json.dumps(line) + "\n" for line in lines))


def is_run(path: str | os.PathLike[str]) -> bool:
    return (user_path(path) / _MARKER).is_file()


def open_run(path: str | os.PathLike[str]) -> RunFolder:
    """Return a run's folder for reading. It is not locked, so the run may be live."""
    marker = user_path(path) / _MARKER
    require(marker.is_file(), f"{path} is not a run folder, since it has no {_MARKER}; give the run.dir of a run")
    return RunFolder(marker.parent, _read_job(marker))


def read_launches(run_dir: Path) -> list[LaunchRecord]:
    """Return a run's launch records, oldest first. A run from before they were recorded has none."""
    return Journal(run_dir / LAUNCHES_FILE).read_records(LAUNCHES_VERSION, LaunchRecord, _migrate_launch)


def _migrate_launch(version: int, fields: dict[str, Any]) -> dict[str, Any]:
    """Turn the comma-separated settings of version 1 into lists."""
    settings = fields["settings"]
    for key, item_type in _LIST_SETTINGS.items():
        if key in settings:
            settings[key] = [item_type(item) for item in split_list(settings[key] or "")]
    return fields


def invalidated_rollouts(run_dir: Path) -> set[str]:
    """Return the ids of the evaluation rollouts that no longer count."""
    return {rollout for launch in read_launches(run_dir) for rollout in launch.void}


def evaluation_outlines(run_dir: Path) -> Iterator[Outline]:
    """Yield the outlines of the evaluation rollouts that are scored, and still count."""
    invalidated = invalidated_rollouts(run_dir)
    for outline in read_outlines(run_dir):
        if outline.phase == "eval" and outline.score is not None and outline.id not in invalidated:
            yield outline


def evaluation_rollouts(run_dir: Path) -> Iterator[Rollout]:
    """Yield the evaluation rollouts that are scored, and still count."""
    return (read_rollout(run_dir, outline) for outline in evaluation_outlines(run_dir))


def _read_job(marker: Path) -> str:
    stored = _read_json(marker)
    require({"version", "job"} <= set(stored), f"{marker} is damaged; restore it, or name another run.dir")
    require(stored["version"] <= VERSION, f"{marker} has format version {stored['version']}; upgrade Clawtree")
    return stored["job"]


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, TypeError):
        raise InputError(f"{path} is damaged; restore it, or name another run.dir") from None
