"""The run folder: its lock, settings, metrics and summary."""

import fcntl
import json
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import yaml

from clawtree.core.disk import read_text, user_path, write_atomically
from clawtree.core.errors import InputError, require
from clawtree.core.rollout_log import read_rollouts

VERSION = 1
_MARKER = "run.json"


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
            self.path.mkdir(parents=True, exist_ok=True)
            if not marker.exists():
                visible = [entry for entry in self.path.iterdir() if not entry.name.startswith(".")]
                require(not visible, f"run.dir={self.path} holds other files; name a new or empty folder")
                write_atomically(marker, json.dumps({"version": VERSION, "job": self.job}) + "\n")
            stored = _read_json(marker)
            require(stored["version"] <= VERSION, f"{marker} has format version {stored['version']}; upgrade Clawtree")
            require(stored["job"] == self.job, f"{self.path} holds a run of `{stored['job']}`; name another run.dir")
            self._lock = (self.path / ".lock").open("w")
        except OSError as error:
            raise InputError(f"run.dir={self.path} cannot be used: {error.strerror}; name another folder") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise InputError(f"another process is running in {self.path}; stop it, or name another run.dir") from None
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._lock.close()

    def has_scores(self) -> bool:
        return (self.path / "rollouts").exists() and any(r.score is not None for r in read_rollouts(self.path))

    def write_config(self, config: dict[str, Any]) -> None:
        write_atomically(self.config, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def append_metrics(self, line: dict[str, Any]) -> None:
        with self._metrics.open("a") as file:
            file.write(json.dumps(line) + "\n")

    def rewind_metrics(self, step: int) -> list[dict[str, Any]]:
        """Drop the lines past `step`, whose updates no checkpoint holds, and return the rest."""
        kept = []
        for text in self._metrics.read_bytes().splitlines() if self._metrics.exists() else []:
            try:
                line = json.loads(text)
            except ValueError:
                continue  # Torn by a crash.
            if line["step"] <= step:
                kept.append(line)
        write_atomically(self._metrics, "".join(json.dumps(line) + "\n" for line in kept))
        return kept

    def read_summary(self) -> dict[str, Any]:
        return _read_json(self._summary) if self._summary.exists() else {}

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self._summary, json.dumps(summary, indent=2) + "\n")


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path)))
    except (ValueError, TypeError):
        raise InputError(f"{path} is damaged; restore it, or name another run.dir") from None
