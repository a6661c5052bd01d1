"""Tensors in safetensors files, divided as Hugging Face divides a model's. Any number of ranks reads them."""

import functools
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.distributed.tensor import DTensor

from clawtree.core.errors import InputError
from clawtree.core.storage.disk import read_text
from clawtree.trainer.model.ranks import Ranks, local

FILE_BYTES = 4 << 30
SMALL_FILE_BYTES = 64 << 20
FILES_PER_WRITER = 16
"""A writer holds a copy of one file's tensors at a time, so it has this many files, unless they would be small."""
Tensors = dict[str, Tensor]


@functools.cache
def _copying_stream(device: torch.device) -> torch.cuda.Stream:
    """Return a stream on which copies neither hold up a step, nor wait behind the collectives of one that failed."""
    return torch.cuda.Stream(device)


class Shard:
    """The rows that one rank has of a tensor to be written, which is divided as `parameter` is.

    `rows` are the parameter's own unless they are given. It refers to the tensor in training until either the
    training thread or the writing thread has copied them.
    """

    def __init__(self, parameter: Tensor, rows: Tensor | None = None) -> None:
        self.shape = parameter.shape
        self.whole_bytes = parameter.numel() * parameter.element_size()
        self.is_divided = isinstance(parameter, DTensor)
        self._live: Tensor | None = local(parameter) if rows is None else rows
        self._copied: Tensor | None = None
        self._lock = threading.Lock()
        if self._live.is_cuda:  # The last update must have ended, since another stream makes the copy.
            torch.cuda.current_stream(self._live.device).synchronize()

    @property
    def live_bytes(self) -> int:
        live = self._live
        return 0 if live is None else live.nbytes

    def copy(self) -> None:
        with self._lock:
            if self._live is not None:
                with torch.cuda.stream(_copying_stream(self._live.device)) if self._live.is_cuda else nullcontext():
                    self._copied = self._live.to("cpu", copy=True, memory_format=torch.contiguous_format)
                self._live = None

    def take(self) -> Tensor:
        """Return a copy of the rows on the CPU, and forget them."""
        self.copy()
        rows = self._copied
        assert rows is not None
        self._copied = None
        return rows


@dataclass(frozen=True)
class TensorFiles:
    """Tensors to be written as `stem.safetensors`, or as several files with an index."""

    stem: str
    """The files' path in the checkpoint, without an ending."""
    shards: Mapping[str, Shard]
    convert: Callable[[Tensors], Tensors] = dict
    one_file: bool = False

    def write(self, folder: Path, ranks: Ranks) -> Exception | None:
        """Write the files. Every rank must call it, so a failure is returned once the others have what they need.

        Each file's rows go to one rank, and the ranks then write side by side.
        """
        files = self._divide(ranks.size)
        base = folder / self.stem
        names = [f"{base.name}-{n:05d}-of-{len(files):05d}.safetensors" for n in range(1, len(files) + 1)]
        if len(files) <= 1:
            names = [f"{base.name}.safetensors"]
        written: dict[str, str] = {}
        failure = None
        for first in range(0, len(files), ranks.size):
            own = self._gather(files[first : first + ranks.size], ranks)
            if own and not failure:
                name = names[first + ranks.rank]
                try:
                    written |= dict.fromkeys(self._save(own, base.with_name(name)), name)
                except Exception as error:
                    failure = error
            del own  # Its memory serves the next file.
        weight_map = {key: name for part in ranks.collect(written) for key, name in part.items()}
        if len(files) > 1 and ranks.rank == 0 and not failure:
            try:
                index = json.dumps({"metadata": {}, "weight_map": weight_map})
                base.with_name(f"{base.name}.safetensors.index.json").write_text(index)
            except OSError as error:
                failure = error
        return failure

    def _gather(self, files: list[list[str]], ranks: Ranks) -> Tensors:
        """Bring the n-th file's tensors to rank n, and return this rank's."""
        own = {}
        for writer, keys in enumerate(files):
            for key in keys:
                shard = self.shards[key]
                rows = shard.take()
                tensor = ranks.gather(rows, shard.shape, writer) if shard.is_divided else rows
                if tensor is not None and writer == ranks.rank:
                    own[key] = tensor
        return own

    def _save(self, tensors: Tensors, path: Path) -> list[str]:
        """Write one file, and return its tensors' names."""
        tensors = {key: tensor.contiguous() for key, tensor in self.convert(tensors).items()}
        path.parent.mkdir(exist_ok=True)
        save_file(tensors, path, {"format": "pt"})
        return list(tensors)

    def _divide(self, writers: int) -> list[list[str]]:
        """Return the names of the tensors in each file."""
        if self.one_file:
            return [list(self.shards)]
        share = sum(shard.whole_bytes for shard in self.shards.values()) / writers
        limit = min(FILE_BYTES, share, max(share / FILES_PER_WRITER, SMALL_FILE_BYTES))
        files: list[list[str]] = []
        filled = limit
        for key, shard in self.shards.items():
            if filled >= limit:
                files.append([])
                filled = 0
            files[-1].append(key)
            filled += shard.whole_bytes
        return files


@contextmanager
def open_tensors(folder: Path, stem: str) -> Iterator[dict[str, Any]]:
    """Open what `TensorFiles` wrote. Each value reads from its file just the part that it is indexed with."""
    with ExitStack() as stack:
        try:
            names = [f"{stem}.safetensors"]
            if not (folder / names[0]).exists():
                names = list({*json.loads(read_text(folder / f"{names[0]}.index.json"))["weight_map"].values()})
            files = [stack.enter_context(safe_open(folder / name, "pt")) for name in names]
        except (OSError, ValueError, KeyError, SafetensorError, InputError) as error:
            raise InputError(f"{folder / stem}*.safetensors cannot be read ({error}); restore the files") from None
        yield {key: file.get_slice(key) for file in files for key in file.keys()}  # noqa: SIM118
