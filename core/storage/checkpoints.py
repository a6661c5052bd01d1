"""Where a run's checkpoints lie, whether they are intact, and the part of them that needs no PyTorch to read.

The trainer imports this module, and must import without xxhash, so `checksums.py` is imported where it is used.
"""

import errno
import itertools
import json
import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import atomic_folder, sync
from clawtree.core.strings import abbreviate

VERSION = 2
"""Version 1 has no checksums."""
STATE = "state.json"
BEST = "best"
"""An empty file, in each checkpoint that is kept for its held-out score."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DataPosition:
    """How far a run has come through its data.

    Groups are numbered in the order of the data. Those below `admitted` are done with, except for `untrained`.
    """

    admitted: int = 0
    untrained: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint's folder, with what its `state.json` says."""

    path: Path
    step: int
    position: DataPosition
    checksums: dict[str, str] = field(default_factory=dict)
    """The checksum of each file as it was written, by its path in the checkpoint."""
    has_state: bool = True
    """False if `state.json` is damaged. The step then comes from the folder's name, and the position is unknown."""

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
    """Return a run's checkpoints oldest first, unchecked. A copy under another name is the user's own."""
    paths = (run_dir / "checkpoints").glob("step-*")
    found = (_read(path, int(path.name[5:])) for path in paths if path.name[5:].isdecimal())
    return sorted(found, key=lambda checkpoint: checkpoint.step)


def last_checkpoint(run_dir: Path) -> Checkpoint | None:
    return next(reversed(list_checkpoints(run_dir)), None)


def resume_point(checkpoint: Checkpoint | None) -> tuple[int, DataPosition]:
    """Return the step and the data position from which training goes on."""
    if checkpoint is None:
        return 0, DataPosition()
    return checkpoint.step, checkpoint.position


def checkpoint_to_resume(run_dir: Path) -> Checkpoint | None:
    """Return the newest intact checkpoint, and set the damaged ones after it aside. If all are damaged, raise."""
    damaged: list[tuple[Checkpoint, str]] = []
    for checkpoint in reversed(list_checkpoints(run_dir)):
        if damage := find_damage(checkpoint):
            damaged.append((checkpoint, damage))
            continue
        for later, damage in damaged:
            kept_as = set_aside(later.path)
            log.warning(
                "The checkpoint of step %d is damaged (%s), so the run falls back to step %d. It is kept as %s",
                later.step,
                damage,
                checkpoint.step,
                kept_as,
            )
        return checkpoint
    if damaged:
        newest, damage = damaged[0]
        raise InputError(
            f"{newest.path} is damaged ({damage}), and no earlier checkpoint is intact; restore it, "
            "resume from run.mirror in a new run.dir, or move the checkpoints away to train from the start"
        )
    return None


def set_aside(path: Path) -> Path:
    """Rename a damaged checkpoint to `step-N.damaged-K`, so that nothing uses or removes it. Return the new path."""
    names = (path.with_name(f"{path.name}.damaged-{number}") for number in itertools.count(1))
    moved = path.rename(next(name for name in names if not name.exists()))
    sync(path.parent)
    return moved


def find_damage(checkpoint: Checkpoint, wanted: Callable[[str], bool] = lambda name: True) -> str | None:
    """Read the `wanted` files, and say what is wrong with them."""
    from clawtree.core.storage.checksums import changed_files, checksum_files, file_names

    if not checkpoint.has_state:
        return f"{STATE} is not as it was written"
    present = set(filter(wanted, file_names(checkpoint.path)))
    if not checkpoint.checksums:
        truncated = [name for name in sorted(present) if _is_truncated(checkpoint.path / name)]
        return f"{abbreviate(truncated)} cannot be opened" if truncated else None
    expected = {name: checksum for name, checksum in checkpoint.checksums.items() if wanted(name)}
    if missing := sorted(expected.keys() - present):
        return f"it lacks {abbreviate(missing)}"
    try:
        changed = changed_files(expected, checksum_files(checkpoint.path, expected))
    except OSError as error:
        if error.errno in (errno.EIO, errno.ENOENT):
            return f"a file cannot be read: {error.strerror}"
        raise InputError(f"{error.filename or checkpoint.path} cannot be read: {error.strerror}") from None
    return f"the checksum of {abbreviate(changed)} is wrong" if changed else None


def require_intact_model(folder: Path) -> None:
    """Refuse a model or adapter folder that is a damaged part of a checkpoint. Any other folder passes."""
    folder = folder.resolve()
    path = folder.parent
    if path.name.startswith("step-") and (path.parent.name == "checkpoints" or (path / STATE).is_file()):
        damage = find_damage(_read(path), lambda name: name.startswith(f"{folder.name}/"))
        require(not damage, f"{path} is damaged ({damage}); restore it, or use another of the run's checkpoints")


@contextmanager
def new_checkpoint(run_dir: Path, step: int, position: DataPosition, keep: int) -> Iterator[Checkpoint]:
    """Yield a checkpoint to fill. Once it is whole, all but the best and the last `keep` are removed.

    Files that the writer has not entered in its `checksums` are read here.
    """
    from clawtree.core.storage.checksums import checksum_files, file_names

    with atomic_folder(run_dir / "checkpoints" / f"step-{step:06d}") as partial:
        checkpoint = Checkpoint(partial, step, position)
        yield checkpoint
        others = [name for name in file_names(partial) if name not in checkpoint.checksums]
        files = checkpoint.checksums | checksum_files(partial, others)
        state = {"version": VERSION, "step": step, "position": asdict(position), "files": files}
        (partial / STATE).write_text(json.dumps(state | {"checksum": _checksum_of(state)}, indent=2) + "\n")
    log.debug("The checkpoint of step %d is complete, with %d files", step, len(files))
    _prune(run_dir, keep)


def keep_best(run_dir: Path, ranking: Sequence[int], count: int, keep: int) -> None:
    """Keep the first `count` steps of `ranking` that have a checkpoint, beside the last `keep`."""
    paths = {checkpoint.step: checkpoint.path for checkpoint in list_checkpoints(run_dir)}
    best = [step for step in ranking if step in paths][:count]
    for step in best:
        (paths.pop(step) / BEST).touch()
    for path in paths.values():
        (path / BEST).unlink(missing_ok=True)
    _prune(run_dir, keep)


def _prune(run_dir: Path, keep: int) -> None:
    folder = run_dir / "checkpoints"
    for old in list_checkpoints(run_dir)[:-keep]:
        if not (old.path / BEST).exists():
            log.debug("Removing the checkpoint of step %d", old.step)
            old.path.rename(folder / f".{old.path.name}.partial")
    for leftover in folder.glob(".*.partial"):
        shutil.rmtree(leftover)


def _read(path: Path, named_step: int = 0) -> Checkpoint:
    """Read a checkpoint's state. If that is damaged, the checkpoint gets `named_step`, from its folder's name."""
    file = path / STATE
    try:
        state = dict(json.loads(file.read_bytes()))
        checksum = state.pop("checksum", None)
        if checksum in (None, _checksum_of(state)):
            require(state["version"] <= VERSION, f"{file} has format version {state['version']}; upgrade Clawtree")
            if checksum or state["version"] == 1:
                return Checkpoint(path, state["step"], DataPosition(**state["position"]), state.get("files", {}))
    except (ValueError, KeyError, TypeError, FileNotFoundError):
        pass
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}") from None
    return Checkpoint(path, named_step, DataPosition(), has_state=False)


def _checksum_of(state: dict[str, Any]) -> str:
    from clawtree.core.storage.checksums import checksum_text

    return checksum_text(json.dumps(state, sort_keys=True))


def _is_truncated(path: Path) -> bool:
    """Whether a file of tensors disagrees with its own header, which is all that shows without a checksum."""
    from safetensors import SafetensorError, safe_open

    if path.suffix != ".safetensors":
        return False
    try:
        with safe_open(path, "numpy"):
            return False
    except SafetensorError:
        return True
