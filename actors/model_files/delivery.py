"""Bringing a model folder, such as a fine-tuned start, to the nodes that do not see it."""

import hashlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from clawtree.actors.model_files.folder_transfer import CHUNK_BYTES, read_chunk
from clawtree.core.errors import require
from clawtree.core.storage.disk import atomic_folder, cache_folder, locked

CHUNK_TIMEOUT_S = 600

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelSource:
    """A model's hub name or folder, with what another node needs to fetch that folder."""

    name: str
    home: str
    """The node that runs the command."""
    files: dict[str, tuple[int, int]]
    """The size and modification time of each file, if the model is a folder."""

    @classmethod
    def of(cls, model: str, home: str) -> Self:
        paths = sorted(Path(model).iterdir()) if os.path.isabs(model) else []
        return cls(model, home, {path.name: _stamp(path) for path in paths if path.is_file()})

    def here(self, weights: bool = True) -> str:
        """Return the name or folder to load on this node.

        A folder that this node does not have is copied through Ray into its cache, and that copy is never removed.
        """
        wanted = {name: stamp for name, stamp in self.files.items() if weights or not _holds_weights(name)}
        if all(_has_stamp(Path(self.name, name), stamp) for name, stamp in wanted.items()):
            return self.name
        digest = hashlib.sha256(repr([self.name, self.files, weights]).encode()).hexdigest()[:32]
        target = cache_folder() / "models" / digest
        with locked(target):
            if not target.exists():
                log.debug("Copying %d files of %s from the node %s into %s", len(wanted), self.name, self.home, target)
                with atomic_folder(target) as partial:
                    for name, (size, _) in wanted.items():
                        self._copy(name, size, partial / name)
        return str(target)

    def _copy(self, name: str, size: int, target: Path) -> None:
        at_home = NodeAffinitySchedulingStrategy(self.home, soft=False)
        read = ray.remote(read_chunk).options(num_cpus=0, scheduling_strategy=at_home)
        with target.open("wb") as file:
            for offset in range(0, size, CHUNK_BYTES):
                file.write(ray.get(read.remote(Path(self.name, name), offset), timeout=CHUNK_TIMEOUT_S))
            require(file.tell() == size, f"{self.name}/{name} has changed since the run began; start it again")


def _stamp(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_size, int(stat.st_mtime)


def _has_stamp(path: Path, stamp: tuple[int, int]) -> bool:
    """Return whether a file is the same. Its size alone would not tell an earlier fine-tune at that path apart."""
    return path.is_file() and _stamp(path) == stamp


def _holds_weights(name: str) -> bool:
    return name.endswith((".safetensors", ".bin", ".pt", ".gguf"))
