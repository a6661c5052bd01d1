"""Weights on their way to an engine, and the checksums that show they arrived."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

BUCKET_BYTES = 128 << 20
CPU_BUCKET_BYTES = 16 << 20
"""Ray's object store keeps every page that it has used, and on a CPU that memory is the learner's too."""

Bucket = dict[str, np.ndarray]
"""Each tensor's bits as integers of the same size and shape, in the engine's precision, by name."""
Checksums = dict[str, int]
Manifest = list[tuple[str, str, list[int]]]
"""The name, precision and shape of each tensor of a broadcast."""


def raw_bytes(tensor: Tensor) -> np.ndarray:
    """Return a tensor's bits as integers on the CPU, since NumPy has no bfloat16."""
    return tensor.detach().cpu().contiguous().view(torch.int16 if tensor.element_size() == 2 else torch.int32).numpy()


def tensor_from(data: np.ndarray) -> Tensor:
    """Return the tensor whose bits `raw_bytes` gave, without a copy."""
    with warnings.catch_warnings(action="ignore"):  # Ray's arrays are read-only, and are only read here.
        return torch.from_numpy(data).view(torch.bfloat16 if data.itemsize == 2 else torch.float32)


def checksum(data: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(data.data)


def buckets(weights: Iterable[tuple[str, Tensor]], dtype: str) -> Iterator[dict[str, Tensor]]:
    """Yield the weights in buckets of about `BUCKET_BYTES`, in the engine's precision, on the learner's device."""
    bucket: dict[str, Tensor] = {}
    size = 0
    for name, weight in weights:
        bucket[name] = weight.detach().to(getattr(torch, dtype)).contiguous()
        size += bucket[name].nbytes
        if size >= BUCKET_BYTES or (weight.is_cpu and size >= CPU_BUCKET_BYTES):
            yield bucket
            bucket = {}
            size = 0
    if bucket:
        yield bucket


@torch.no_grad()
def load_bucket(model: nn.Module, bucket: Bucket) -> None:
    for name, data in bucket.items():
        model.get_parameter(name).copy_(tensor_from(data))
