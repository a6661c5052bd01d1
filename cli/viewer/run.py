"""A run folder as the viewer reads it. It is never locked or written to."""

import json
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from clawtree.bench.hacking.inspections import INSPECTIONS_FILE, Inspection, read_inspections
from clawtree.cli.viewer.tokens import TokenDecoder
from clawtree.core.errors import InputError
from clawtree.core.storage.index import chunks
from clawtree.core.storage.index.rollouts import RolloutIndex
from clawtree.core.storage.index.rows import RolloutSummary
from clawtree.core.storage.index.search import SearchIndex
from clawtree.core.storage.journal import Journal
from clawtree.core.storage.run_folder import (
    LAUNCHES_FILE,
    TRAINED_FILE,
    TRAINED_VERSION,
    LaunchRecord,
    RunFolder,
    is_run,
    open_run,
    read_launches,
)
from clawtree.core.strings import abbreviate
from clawtree.jobs.config.recipe import read_recipe

REFRESH_S = 1.0
METRICS_FILE = "metrics.jsonl"

T = TypeVar("T")


@dataclass(frozen=True)
class Steps:
    """The training step to which each rollout belongs."""

    trained: Mapping[str, int] = field(default_factory=dict)
    """The step that took each rollout, by id."""
    first: int | None = None
    """The first step that recorded its rollouts. Older releases recorded none."""
    last: int | None = None
    """The last step that was completed, or `None` for a job without steps."""

    def of(self, row: RolloutSummary) -> int | None:
        """Return the step that trained on a rollout, or after which it was evaluated."""
        if self.last is None:
            return None
        if row.phase != "train":
            return row.version
        step = row.version + 1 if self.is_estimated(row) else self.trained.get(row.id)
        return step if step and step <= self.last else None

    def is_estimated(self, row: RolloutSummary) -> bool:
        """Return whether a rollout is from before steps were recorded. It then has the first that could take it."""
        if row.phase != "train" or row.score is None or row.id in self.trained:
            return False
        return row.version < (self.first - 1 if self.first else self.last or 0)


class ViewedRun:
    """The files of one run, each of which is read again only when it has changed."""

    def __init__(self, path: Path, trust_code: bool = False) -> None:
        self.folder = open_run(path) if is_run(path) else RunFolder(path, "")
        self.path = self.folder.path
        self.trust_code = trust_code
        chunk_folders = [self.path / chunks.FOLDER, chunks.cached_folder(self.path)]
        self.index = RolloutIndex(self.path, chunk_folders)
        self.search = SearchIndex(self.path, chunk_folders)
        self.decoder = TokenDecoder(self.path)
        self.problems: dict[str, str] = {}
        """The error of each damaged file. The page names it, and still shows the other files."""
        self._read_files: dict[str, tuple[tuple[int, int] | None, Any]] = {}

    @property
    def trains(self) -> bool:
        return self.folder.job == "train"

    def follow(self, stopped: threading.Event) -> None:
        """Keep the indexes up with the log until `stopped` is set."""
        self.index.refresh()
        while not stopped.wait(REFRESH_S if self.search.catch_up() else 0):
            self.index.refresh()

    def find(self, rollout: str) -> RolloutSummary:
        row = next((row for row in reversed(self.index.rows) if row.id == rollout), None)
        if row is None:
            raise InputError(f"there is no rollout {rollout[:40]} in {self.path}; choose one from the table")
        return row

    def summary(self) -> dict[str, Any]:
        return self.read("summary.json", lambda _: self.folder.read_summary(), {})

    def config(self) -> dict[str, str]:
        return self.read("config.yaml", _read_config, {})

    def launches(self) -> list[LaunchRecord]:
        return self.read(LAUNCHES_FILE, lambda _: read_launches(self.path), [])

    def metrics(self) -> list[dict[str, Any]]:
        return self.read(METRICS_FILE, self._read_metrics, [])

    def last_step(self) -> int | None:
        metrics = self.metrics()
        return metrics[-1]["step"] if metrics else self.summary().get("steps")

    def steps(self) -> Steps:
        if not self.trains:
            return Steps()
        trained: dict[str, int] = self.read(TRAINED_FILE, _read_trained, {})
        return Steps(trained, next(iter(trained.values()), None), self.last_step() or 0)

    def inspections(self) -> dict[str, Inspection]:
        """Return what the reward-hacking monitor found, by rollout id."""
        return self.read(INSPECTIONS_FILE, self._read_inspections, {})

    def unearned(self) -> dict[str, float]:
        """Return the unearned reward of each rollout that has some."""
        return {name: each.unearned for name, each in self.inspections().items() if each.outcome == "unearned"}

    def invalidated(self) -> set[str]:
        """Return the ids of the rollouts whose scores no longer count."""
        return {rollout for launch in self.launches() for rollout in launch.void}

    def own_scores(self, rows: list[RolloutSummary]) -> list[RolloutSummary]:
        """Return the rows whose scores count as the model's: not those that faulted, had a hint or were invalidated."""
        invalidated = self.invalidated()
        return [row for row in rows if row.score is not None and not row.hint and row.id not in invalidated]

    def has_sources(self) -> bool:
        """Return whether the run has several sources of tasks, whose names then begin the tasks' ids."""
        return "tasks.sources" in self.config()

    def stamp(self, name: str) -> tuple[int, int] | None:
        """Return a value that changes when the file does, or `None` if the file is missing."""
        try:
            status = (self.path / name).stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size

    def read(self, name: str, reader: Callable[[Path], T], default: T) -> T:
        """Return what `reader` makes of a file, or `default` if the file is missing or damaged."""
        stamp = self.stamp(name)
        if name not in self._read_files or self._read_files[name][0] != stamp:
            self.problems.pop(name, None)
            value = default
            try:
                if stamp:
                    value = reader(self.path / name)
            except (InputError, OSError) as error:
                self.problems[name] = str(error)
            self._read_files[name] = (stamp, value)
        return self._read_files[name][1]

    def _read_inspections(self, _: Path) -> dict[str, Inspection]:
        return {each.rollout: each for each in read_inspections(self.path)}

    def _read_metrics(self, path: Path) -> list[dict[str, Any]]:
        """Return the sound lines, and name the others. A last line without its end is still being written."""
        metrics = []
        damaged = []
        for number, text in enumerate(path.read_bytes().splitlines(keepends=True), 1):
            if line := _metrics_line(text):
                metrics.append(line)
            elif text.strip() and text.endswith(b"\n"):
                damaged.append(str(number))
        if damaged:
            lines = f"line {damaged[0]}" if len(damaged) == 1 else f"lines {abbreviate(damaged, 5)}"
            self.problems[METRICS_FILE] = f"{path} is damaged at {lines}, so the curves have a gap; restore the file"
        return metrics


def _metrics_line(text: bytes) -> dict[str, Any] | None:
    try:
        line = json.loads(text)
    except ValueError:
        return None
    return line if isinstance(line, dict) and isinstance(line.get("step"), int) else None


def _read_trained(path: Path) -> dict[str, int]:
    """Return each rollout's step, in the order of the steps. A repeated step undoes those from it on."""
    kept: list[dict[str, Any]] = []
    for line in Journal(path).read_records(TRAINED_VERSION, lambda step, groups, **_: {"step": step, "groups": groups}):
        while kept and kept[-1]["step"] >= line["step"]:
            kept.pop()
        kept.append(line)
    return {rollout: line["step"] for line in kept for group in line["groups"] for rollout in group}


def _read_config(path: Path) -> dict[str, str]:
    """Return the settings that have a value, as they would be written on the command line."""
    shown = {}
    for key, value in read_recipe(path).items():
        if value not in ("null", []):
            shown[key] = value if isinstance(value, str) else ",".join(map(_shown_item, value))
    return shown


def _shown_item(item: Any) -> str:
    """Return an item of a list. A source of tasks is a mapping, of which only the values that are set are shown."""
    if not isinstance(item, dict):
        return str(item)
    given = (f"{key}: {_shown_item(value)}" for key, value in item.items() if value not in (None, []))
    return f"{{{', '.join(given)}}}"
