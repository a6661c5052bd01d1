"""Counting the tensors that a real trainer holds at once."""

import weakref
from contextlib import contextmanager
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from clawtree.trainer.forest import offload
from clawtree.trainer.model.ranks import Ranks, local


class LiveTensors(TorchDispatchMode):
    """Follows the storage that each operator allocates, until it is freed. A kernel's own scratch is not seen."""

    def __init__(self):
        super().__init__()
        self.sizes = {}
        self.total = 0
        self.peak = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        outputs = operator(*args, **kwargs or {})
        given = {id(storage) for storage in _storages((args, kwargs))}
        for storage in _storages(outputs):
            if id(storage) not in given:
                self.note(storage)
        return outputs

    def note(self, storage):
        if id(storage) not in self.sizes:
            weakref.finalize(storage, self._forget, id(storage))
        self.total += storage.nbytes() - self.sizes.get(id(storage), 0)
        self.sizes[id(storage)] = storage.nbytes()
        self.peak = max(self.peak, self.total)

    def _forget(self, key):
        self.total -= self.sizes.pop(key)


def _storages(tree):
    return [leaf.untyped_storage() for leaf in tree_leaves(tree) if type(leaf) in (torch.Tensor, torch.nn.Parameter)]


@contextmanager
def first_of(workers):
    """Be the first rank of several. FSDP allocates as ever, and its collectives reach nobody."""
    if workers == 1:
        yield Ranks()
        return
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=workers)
    try:
        yield Ranks(0, workers)
    finally:
        dist.destroy_process_group()


def idle_bytes(trainer):
    weights = [local(weight) for weight in trainer.policy.network.parameters()]
    moments = [moment for pair in trainer.optimizer.moments.values() for moment in pair]
    return sum(tensor.nbytes for tensor in [*weights, *moments])


def step_bytes(trainer, groups):
    """The most that a step holds at once, besides what was there before it and what a GPU would leave on the host."""
    live = LiveTensors()
    resize = torch.UntypedStorage.resize_

    def resize_and_note(storage, size):  # FSDP gathers and frees weights this way, which is no operator.
        resize(storage, size)
        live.note(storage)

    host_buffer = offload.host_buffer

    def uncounted_buffer(like):
        with _disable_current_modes():
            return host_buffer(like)

    with (
        patch.object(torch.UntypedStorage, "resize_", resize_and_note),
        patch.object(offload, "host_buffer", uncounted_buffer),
        live,
    ):
        trainer.step(groups)
    return live.peak
