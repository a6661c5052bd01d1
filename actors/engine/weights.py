"""Weights on their way to an engine, and the checksums that show they arrived."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

from clawtree.core.sampling import Sampler

BUCKET_BYTES = 128 << 20

Bucket = dict[str, np.ndarray]
"""Each tensor's bits as integers of the same size and shape, in the engine's precision, by name."""
Checksums = dict[str, int]
Manifest = list[tuple[str, str, list[int]]]
"""The name, precision and shape of each tensor of a broadcast."""


@dataclass(frozen=True)
class Member:
    """An engine's server, as a part of an NCCL group."""

    server: str
    """It changes when the server is replaced."""
    workers: int


class TrainableEngine(Sampler, Protocol):
    async def begin_push(self, version: int, adapter_config: str | None) -> None:
        """Requests stay through a push, and none computes with part of it."""

    async def load(self, bucket: Bucket, /) -> None: ...

    async def checksums(self) -> Checksums:
        """Of the tensors that the engine will compute with."""

    async def resume(self, version: int) -> None: ...


class ReplaceableEngine(TrainableEngine, Protocol):
    async def start(self) -> None:
        """Load the model. A colocated engine that replaces a lost one leaves the GPU alone until this is called."""

    async def sleep(self) -> None:
        """Hold all requests, and give the GPU's memory up. The next push wakes the engine."""

    async def wants_weights(self) -> bool:
        """Whether it has replaced a lost one, and waits for a push."""

    async def discard(self) -> None: ...

    async def prompt_counts(self) -> tuple[int, int]:
        """Return the prompt tokens since the last call, and how many of them came from the prefix cache."""

    async def close(self) -> None: ...


class NcclEngine(ReplaceableEngine, Protocol):
    """An engine whose workers can join an NCCL group with the learner, and take their weights from its broadcasts."""

    async def nccl_versions(self) -> set[int]: ...

    async def member(self) -> Member: ...

    async def join_group(self, unique_id: bytes, first_rank: int, size: int) -> None: ...

    async def leave_group(self) -> None: ...

    async def begin_broadcast(self) -> None: ...

    async def load(self, part: Bucket | Manifest, /) -> None: ...

    async def abandon(self) -> None:
        """Give up a server that may be waiting in NCCL, so that it is replaced."""


def raw_bytes(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().contiguous().view(torch.int16 if tensor.element_size() == 2 else torch.int32).numpy()


def tensor_from(data: np.ndarray) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # Ray's arrays are read-only, and are only read here.
        return torch.from_numpy(data).view(torch.bfloat16 if data.itemsize == 2 else torch.float32)


def checksum(data: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(data.data)


def buckets(weights: Iterable[tuple[str, Tensor]], dtype: str) -> Iterator[dict[str, Tensor]]:
    """In the engine's precision, and still on the learner's device."""
    bucket: dict[str, Tensor] = {}
    size = 0
    for name, weight in weights:
        bucket[name] = weight.detach().to(getattr(torch, dtype)).contiguous()
        size += bucket[name].nbytes
        if size >= BUCKET_BYTES:
            yield bucket
            bucket, size = {}, 0
    if bucket:
        yield bucket


@torch.no_grad()
def load_bucket(model: nn.Module, bucket: Bucket) -> None:
    for name, data in bucket.items():
        model.get_parameter(name).copy_(tensor_from(data))
