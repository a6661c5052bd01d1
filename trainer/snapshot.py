"""A checkpoint's tensors as they were after one step, which a thread writes while training goes on.

Weights and moments change only in the optimiser's update, at the very end of the next step. So the writer reads the
live tensors, and only those that it has not reached by then are copied.
"""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from clawtree.trainer.host_memory import available_bytes
from clawtree.trainer.model.ranks import Ranks
from clawtree.trainer.model.tensor_files import TensorFiles

RANKS_PER_NODE = 8
"""How many ranks are taken to share one host's memory, at most."""
SPARE_MEMORY = 0.2


class Snapshot:
    """One rank's part of a checkpoint. `ranks` must have a process group that training does not use."""

    def __init__(self, files: Sequence[TensorFiles], ranks: Ranks, write_configs: Callable[[Path], None]) -> None:
        self._files = files
        self._ranks = ranks
        self._write_configs = write_configs
        self._ended = threading.Event()

    def write(self, folder: Path) -> None:
        """Write the checkpoint. Every rank must call it, and one that fails first does its part for the others."""
        try:
            failures = [failure for files in self._files if (failure := files.write(folder, self._ranks))]
            if failures:
                raise failures[0]
            if self._ranks.rank == 0:
                self._write_configs(folder)
        finally:
            self.discard()

    def discard(self) -> None:
        self._files = []
        self._ended.set()

    def release_live_tensors(self) -> None:
        """Copy what is still to be written, so that training may change it. Without room for that, wait for the end."""
        shards = [shard for files in self._files for shard in files.shards.values()]
        needed = sum(shard.live_bytes for shard in shards) * min(self._ranks.size, RANKS_PER_NODE)
        if needed > available_bytes() * (1 - SPARE_MEMORY):
            self._ended.wait()
            return
        for shard in reversed(shards):  # The writer comes from the other end.
            shard.copy()
