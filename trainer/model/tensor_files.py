"""Tensors in safetensors files, divided as Hugging Face divides a model's. Any number of ranks reads them."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from clawtree.core.errors import InputError
from clawtree.core.storage.disk import read_text
from clawtree.trainer.model.ranks import Ranks, whole

FILE_BYTES = 4 << 30
Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Sharded:
    """A tensor that is divided among the ranks as `parameter` is. Without a `shard`, the parameter itself."""

    parameter: Tensor
    shard: Tensor | None = None


def write_tensors(
    folder: Path, stem: str, tensors: Mapping[str, Sharded], ranks: Ranks, convert: Callable[[Tensors], Tensors] = dict
) -> None:
    """Write tensors as `stem.safetensors`, or as several files with an index. Every rank must call it.

    The ranks take turns at gathering one file's tensors, and then write side by side.
    """
    files = _divide(tensors, ranks.size)
    names = [f"{stem}-{n:05d}-of-{len(files):05d}.safetensors" for n in range(1, len(files) + 1)]
    if len(files) <= 1:
        names = [f"{stem}.safetensors"]
    folder.mkdir(exist_ok=True)
    written: dict[str, str] = {}
    for first in range(0, len(files), ranks.size):
        own: Tensors = {}
        for writer, keys in enumerate(files[first : first + ranks.size]):
            for key in keys:
                tensor = whole(tensors[key].parameter, tensors[key].shard)
                if writer == ranks.rank:
                    own[key] = tensor.cpu()
        if own:
            own = {key: tensor.contiguous() for key, tensor in convert(own).items()}
            save_file(own, folder / names[first + ranks.rank], {"format": "pt"})
            written |= dict.fromkeys(own, names[first + ranks.rank])
    weight_map = {key: name for part in ranks.collect(written) for key, name in part.items()}
    if len(files) > 1 and ranks.rank == 0:
        (folder / f"{stem}.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


def _divide(tensors: Mapping[str, Sharded], writers: int) -> list[list[str]]:
    """Return the names of the tensors in each file."""
    sizes = {key: tensor.parameter.numel() * tensor.parameter.element_size() for key, tensor in tensors.items()}
    limit = min(FILE_BYTES, sum(sizes.values()) / writers)
    files: list[list[str]] = []
    filled = limit
    for key, size in sizes.items():
        if filled >= limit:
            files.append([])
            filled = 0
        files[-1].append(key)
        filled += size
    return files


@contextmanager
def open_tensors(folder: Path, stem: str) -> Iterator[dict[str, Any]]:
    """Open what `write_tensors` wrote. Each value reads from its file just the part that it is indexed with."""
    with ExitStack() as stack:
        try:
            names = [f"{stem}.safetensors"]
            if not (folder / names[0]).exists():
                names = list({*json.loads(read_text(folder / f"{names[0]}.index.json"))["weight_map"].values()})
            files = [stack.enter_context(safe_open(folder / name, "pt")) for name in names]
        except (OSError, ValueError, KeyError, SafetensorError, InputError) as error:
            raise InputError(f"{folder / stem}*.safetensors cannot be read ({error}); restore the files") from None
        yield {key: file.get_slice(key) for file in files for key in file.keys()}  # noqa: SIM118
