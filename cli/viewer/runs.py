"""The runs that the viewer was given: each by itself, in a parent folder, or as a calibration's evaluations."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from clawtree.cli.viewer.run import ViewedRun
from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import user_path
from clawtree.core.storage.run_folder import is_run, open_run

MAX_RUNS = 500


class RunSet:
    """Runs by their shortest distinct names. A run's log is read only once a page asks for that run."""

    def __init__(self, given: Sequence[Path], trust_code: bool = False) -> None:
        self.stopped = threading.Event()
        self._trust_code = trust_code
        self._given = [user_path(path) for path in given]
        self._runs: dict[str, ViewedRun] = {}
        self._followed: set[ViewedRun] = set()
        self._lock = threading.Lock()
        found = []
        for path in given:
            try:
                found += _required_runs(path)
            except OSError as error:
                raise InputError(f"{path} cannot be read ({error.strerror}); give the run.dir of a run") from None
        require(len(found) <= MAX_RUNS, f"{len(found)} runs are too many to view; give at most {MAX_RUNS}")
        self._add(found)
        self.is_single = len(self._runs) == 1 and _is_viewable(self._given[0])
        """Whether one run was given, so that no other will join it."""

    def all(self) -> dict[str, ViewedRun]:
        """Return the runs, with any that have appeared in a parent folder since."""
        for path in self._given:
            with suppress(InputError, OSError):
                self._add(_required_runs(path))
        return self._runs

    def followed(self, name: str = "") -> ViewedRun:
        """Return a run, by default the first, and keep up with its log from now on."""
        require(not name or name in self._runs, f"there is no run {name[:80]}; choose one from the list")
        run = self._runs[name or next(iter(self._runs))]
        with self._lock:
            if run not in self._followed:
                self._followed.add(run)
                threading.Thread(target=run.follow, args=[self.stopped], daemon=True).start()
        return run

    def _add(self, paths: Sequence[Path]) -> None:
        with self._lock:
            known = {run.path.resolve() for run in self._runs.values()}
            new = {path.resolve(): Path(os.path.abspath(path)) for path in paths if path.resolve() not in known}
            others = [*(run.path for run in self._runs.values()), *new.values()]
            added = {_short_name(path, others): ViewedRun(path, self._trust_code) for path in new.values()}
            self._runs = self._runs | added


def _short_name(path: Path, paths: Sequence[Path]) -> str:
    """Return the shortest end of a path that no other has."""
    others = [other.parts for other in paths if other != path]
    ends = (path.parts[-count:] for count in range(1, len(path.parts)))
    return os.path.join(*next((end for end in ends if all(other[-len(end) :] != end for other in others)), path.parts))


def _required_runs(given: Path) -> list[Path]:
    path = user_path(given)
    require(
        not (path / "mirror.json").is_file() or is_run(path),
        f"{given} is a mirror; give the run.dir that it was made from, or that a resumed run fetched it to",
    )
    if is_run(path) or (path / "rollouts").is_dir():
        found = list(_runs_at(path))
        require(found, f"{given} is a calibration that has not scored a model yet; try again once it has begun")
        return found
    found = []
    for child in sorted(path.iterdir()) if path.is_dir() else ():
        with suppress(InputError, OSError):  # One unreadable folder hides no other.
            if not child.name.startswith(".") and is_run(child):
                found += _runs_at(child)
    require(found, f"{given} is not a run folder, and holds none; give the run.dir of a run, or its parent folder")
    return found


def _is_viewable(path: Path) -> bool:
    return open_run(path).job != "calibrate" if is_run(path) else (path / "rollouts").is_dir()


def _runs_at(path: Path) -> Iterator[Path]:
    """Yield a run, or a calibration's evaluations, which may lie outside its folder."""
    if _is_viewable(path):
        yield path
        return
    from clawtree.jobs.tasks.calibration.state import read_state

    named = [path / run for run in read_state(path).runs.values()]
    yield from filter(is_run, dict.fromkeys([*named, *sorted(path.iterdir())]))
