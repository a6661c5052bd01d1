"""Real ranks, each a process, that make the same call."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist

from clawtree.trainer.model.policy import Placement
from clawtree.trainer.model.ranks import Ranks


def _join(folder, rank, size, device):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    if device == "cuda":
        torch.cuda.set_device(rank)
    backend, store = "nccl" if device == "cuda" else "gloo", dist.FileStore(str(folder / "store"), size)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timedelta(seconds=120))


@contextmanager
def running_ranks(folder, size, device="cpu"):
    """Yield a caller, which adds each rank's `placement` to the arguments and returns all their results."""
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = [
            stack.enter_context(ProcessPoolExecutor(1, spawn, _join, (folder, rank, size, device)))
            for rank in range(size)
        ]

        def call(function, *arguments, dtype="float32", **options):
            futures = [
                pool.submit(function, *arguments, placement=Placement(device, dtype, Ranks(rank, size)), **options)
                for rank, pool in enumerate(pools)
            ]
            return [future.result() for future in futures]

        yield call
