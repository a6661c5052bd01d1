"""Where a run's checkpoints lie, and the part of them that needs no PyTorch to read."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from clawtree.core.disk import atomic_folder, read_text
from clawtree.core.errors import InputError, require

VERSION = 1
_BEST = "best"
"""An empty file, in each checkpoint that is kept for its held-out score."""


@dataclass(frozen=True)
class DataPosition:
    """Groups are numbered in the order of the data. Those below `admitted` are done with, except `untrained`."""

    admitted: int = 0
    untrained: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    step: int
    position: DataPosition

    @property
    def model(self) -> Path:
        """A Hugging Face model folder, unless the run trains an adapter."""
        return self.path / "model"

    @property
    def adapter(self) -> Path:
        """A peft folder."""
        return self.path / "adapter"

    @property
    def critic(self) -> Path:
        return self.path / "critic"


def list_checkpoints(run_dir: Path) -> list[Checkpoint]:
    """Oldest first. A copy under another name is the user's own."""
    found = (_read(path) for path in (run_dir / "checkpoints").glob("step-*") if path.name[5:].isdecimal())
    return sorted(found, key=lambda checkpoint: checkpoint.step)


def last_checkpoint(run_dir: Path) -> Checkpoint | None:
    return next(reversed(list_checkpoints(run_dir)), None)


def resume_point(checkpoint: Checkpoint | None) -> tuple[int, DataPosition]:
    return (checkpoint.step, checkpoint.position) if checkpoint else (0, DataPosition())


@contextmanager
def new_checkpoint(run_dir: Path, step: int, position: DataPosition, keep: int) -> Iterator[Checkpoint]:
    """Yield a checkpoint to fill. Once it is whole, all but the best and the last `keep` are removed."""
    with atomic_folder(run_dir / "checkpoints" / f"step-{step:06d}") as partial:
        state = {"version": VERSION, "step": step, "position": asdict(position)}
        (partial / "state.json").write_text(json.dumps(state))
        yield Checkpoint(partial, step, position)
    _prune(run_dir, keep)


def keep_best(run_dir: Path, ranking: Sequence[int], count: int, keep: int) -> None:
    """Keep the first `count` steps of `ranking` that have a checkpoint, beside the last `keep`."""
    paths = {checkpoint.step: checkpoint.path for checkpoint in list_checkpoints(run_dir)}
    best = [step for step in ranking if step in paths][:count]
    for step in best:
        (paths.pop(step) / _BEST).touch()
    for path in paths.values():
        (path / _BEST).unlink(missing_ok=True)
    _prune(run_dir, keep)


def _prune(run_dir: Path, keep: int) -> None:
    folder = run_dir / "checkpoints"
    for old in list_checkpoints(run_dir)[:-keep]:
        if not (old.path / _BEST).exists():
            old.path.rename(folder / f".{old.path.name}.partial")
    for leftover in folder.glob(".*.partial"):
        shutil.rmtree(leftover)


def _read(path: Path) -> Checkpoint:
    file = path / "state.json"
    try:
        state = json.loads(read_text(file))
        require(state["version"] <= VERSION, f"{file} has format version {state['version']}; upgrade Clawtree")
        return Checkpoint(path, state["step"], DataPosition(**state["position"]))
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged; move {path} away to use an earlier checkpoint") from None
