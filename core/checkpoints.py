"""Where a run's checkpoints lie, and the part of them that needs no PyTorch to read."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from clawtree.core.disk import atomic_folder, read_text
from clawtree.core.errors import InputError, require

VERSION = 1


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


@contextmanager
def new_checkpoint(run_dir: Path, step: int, position: DataPosition, keep: int) -> Iterator[Checkpoint]:
    """Yield a checkpoint to fill. Once it is whole, all but the last `keep` are removed."""
    folder = run_dir / "checkpoints"
    with atomic_folder(folder / f"step-{step:06d}") as partial:
        state = {"version": VERSION, "step": step, "position": asdict(position)}
        (partial / "state.json").write_text(json.dumps(state))
        yield Checkpoint(partial, step, position)
    for old in list_checkpoints(run_dir)[:-keep]:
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
