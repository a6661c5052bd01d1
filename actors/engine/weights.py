"""Weights on their way to an engine, and the checksums that show they arrived."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

from clawtree.core.sampling import Sampler

BUCKET_BYTES = 128 << 20

Bucket = dict[str, np.ndarray]
"""Each tensor's raw bytes, in the engine's precision, by parameter name."""


class TrainableEngine(Sampler, Protocol):
    async def pause(self) -> None:
        """Stop computing. Requests stay, and go on after `resume`."""

    async def load(self, bucket: Bucket) -> None: ...

    async def checksums(self) -> dict[str, int]:
        """Of the tensors that the engine computes with."""

    async def resume(self, version: int) -> None: ...


def raw_bytes(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()


def checksum(data: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(data.data)


def buckets(weights: Iterable[tuple[str, Tensor]], dtype: str) -> Iterator[Bucket]:
    bucket: Bucket = {}
    size = 0
    for name, weight in weights:
        bucket[name] = raw_bytes(weight.to(getattr(torch, dtype)))
        size += bucket[name].nbytes
        if size >= BUCKET_BYTES:
            yield bucket
            bucket, size = {}, 0
    if bucket:
        yield bucket


@torch.no_grad()
def load_bucket(model: nn.Module, bucket: Bucket) -> None:
    for name, data in bucket.items():
        parameter = model.get_parameter(name)
        with warnings.catch_warnings(action="ignore"):  # Ray's arrays are read-only, and are only read here.
            source = torch.from_numpy(data)
        parameter.view(-1).view(torch.uint8).copy_(source)
