"""The processes that hold one model between them. Each has some rows of every tensor."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor

WRITE_TIMEOUT = timedelta(hours=1)


@dataclass(frozen=True)
class Ranks:
    """A process's place among the ranks. If there are several, all must make the same calls in the same order."""

    rank: int = 0
    size: int = 1
    group: Any = None
    """The process group, unless it is the default one."""

    def with_own_group(self) -> "Ranks":
        """Return the same ranks in a new group on the CPU, which a thread can use while they train."""
        return replace(self, group=dist.new_group(backend="gloo", timeout=WRITE_TIMEOUT)) if self.size > 1 else self

    def sum(self, tensor: Tensor) -> Tensor:
        """Sum a tensor over all ranks, in place."""
        if self.size > 1:
            dist.all_reduce(tensor, group=self.group)
        return tensor

    def collect(self, value: Any) -> list[Any]:
        """Return every rank's `value`."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def gather(self, shard: Tensor, shape: torch.Size, to: int) -> Tensor | None:
        """Send this rank's rows of a tensor on the CPU to one rank, which returns the whole."""
        if self.rank != to:
            if shard.numel():
                dist.send(shard, to, self.group)
            return None
        gathered = shard.new_empty(shape)
        parts = [gathered[replace(self, rank=rank).own_rows(len(gathered))] for rank in range(self.size)]
        parts[to].copy_(shard)
        arriving = [
            dist.irecv(part, rank, self.group) for rank, part in enumerate(parts) if rank != to and part.numel()
        ]
        for part in filter(None, arriving):
            part.wait()
        return gathered

    def own_rows(self, count: int) -> slice:
        """Return this rank's share of a tensor's `count` rows, as FSDP divides them."""
        share = -(-count // self.size)
        return slice(min(self.rank * share, count), min((self.rank + 1) * share, count))

    @torch.no_grad()
    def fill(self, shard: Tensor, source: Any, rows: int) -> None:
        """Copy this rank's share of a tensor of `rows` rows into `shard`. Of a file's tensor, only that is read."""
        if shard.numel():
            shard.copy_(source[self.own_rows(rows)])


def local(tensor: Tensor) -> Tensor:
    """Return this rank's shard of a tensor, detached."""
    tensor = tensor.detach()
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def whole(parameter: Tensor, shard: Tensor | None = None) -> Tensor:
    """Gather a parameter, or a `shard` that is divided as it is."""
    shard = local(parameter) if shard is None else shard
    if not isinstance(parameter, DTensor):
        return shard
    distributed = DTensor.from_local(
        shard.to(parameter.device),
        parameter.device_mesh,
        parameter.placements,
        shape=parameter.shape,
        stride=parameter.stride(),
    )
    return distributed.full_tensor()
