"""A run folder as the viewer reads it. It is never locked or written to."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from clawtree.cli.viewer.tokens import TokenDecoder
from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import user_path
from clawtree.core.storage.index.rollouts import RolloutIndex
from clawtree.core.storage.index.rows import RolloutSummary
from clawtree.core.storage.run_folder import LAUNCHES_FILE, LaunchRecord, RunFolder, is_run, open_run, read_launches
from clawtree.jobs.config.recipe import read_recipe

REFRESH_S = 1.0

T = TypeVar("T")


class ViewedRun:
    """The files of one run, each of which is read again only when it has changed."""

    def __init__(self, path: Path, trust_code: bool = False) -> None:
        self.folder = open_run(path) if is_run(path) else RunFolder(path, "")
        self.path = self.folder.path
        self.trust_code = trust_code
        self.index = RolloutIndex(self.path)
        self.decoder = TokenDecoder(self.path)
        self.problems: dict[str, str] = {}
        """The error of each damaged file. The page names it, and still shows the other files."""
        self._read_files: dict[str, tuple[tuple[int, int] | None, Any]] = {}

    def follow(self, stopped: threading.Event) -> None:
        """Keep the index up with the log until `stopped` is set."""
        self.index.refresh()
        while not stopped.wait(REFRESH_S):
            self.index.refresh()

    def find(self, rollout: str) -> RolloutSummary:
        row = next((row for row in reversed(self.index.rows) if row.id == rollout), None)
        if row is None:
            raise InputError(f"there is no rollout {rollout[:40]} in {self.path}; choose one from the table")
        return row

    def summary(self) -> dict[str, Any]:
        return self._read("summary.json", lambda _: self.folder.read_summary(), {})

    def config(self) -> dict[str, str]:
        return self._read("config.yaml", _read_config, {})

    def launches(self) -> list[LaunchRecord]:
        return self._read(LAUNCHES_FILE, lambda _: read_launches(self.path), [])

    def metrics(self) -> list[dict[str, Any]]:
        return self._read("metrics.jsonl", lambda _: self.folder.read_metrics(), [])

    def invalidated(self) -> set[str]:
        """Return the ids of the rollouts whose scores no longer count."""
        return {rollout for launch in self.launches() for rollout in launch.void}

    def stamp(self, name: str) -> tuple[int, int] | None:
        """Return a value that changes when the file does, or `None` if the file is missing."""
        try:
            status = (self.path / name).stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size

    def _read(self, name: str, reader: Callable[[Path], T], default: T) -> T:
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


def _read_config(path: Path) -> dict[str, str]:
    """Return the settings that have a value, as they would be written on the command line."""
    shown = {}
    for key, value in read_recipe(path).items():
        if value not in ("null", []):
            shown[key] = value if isinstance(value, str) else ",".join(map(str, value))
    return shown


def open_runs(given: Path, trust_code: bool = False) -> dict[str, ViewedRun]:
    """Return a run under the name "", or a calibration's evaluations under their folders' names."""
    path = user_path(given)
    try:
        require(
            not (path / "mirror.json").is_file() or is_run(path),
            f"{given} is a mirror; give the run.dir that it was made from, or that a resumed run fetched it to",
        )
        if is_run(path) and open_run(path).job == "calibrate":
            parts = {part.name: ViewedRun(part, trust_code) for part in sorted(path.iterdir()) if is_run(part)}
            require(parts, f"{given} is a calibration that has not scored a model yet; try again once it has begun")
            return parts
        if not (path / "rollouts").is_dir():
            open_run(given)
        return {"": ViewedRun(path, trust_code)}
    except OSError as error:
        raise InputError(f"{given} cannot be read ({error.strerror}); give the run.dir of a run") from None
