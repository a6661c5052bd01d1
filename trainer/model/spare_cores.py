"""Lending a process the cores that others leave idle.

On a CPU, engines and learner each have a share of the node's cores, but often only one of them has work. Giving all
cores to both would cost a quarter more CPU time whenever both run, since their threads then wait for each other.
"""

import math
import time
from typing import Any

import psutil
import torch
from torch import Tensor, nn

from clawtree.trainer.cpu.cores import cpu_quota, usable_cores
from clawtree.trainer.transformers_internals import is_decoder_layer

MIN_PARAMETERS = 10_000_000
"""A smaller model's operations are too short to gain from more threads."""
MAX_THREADS = 16
WINDOW_S = 0.2
TOLERATED_LOAD = 0.35
"""How much of a core other processes may use, for it to still count as spare."""


def thread_count(own_cores: float, idle_cores: float, least: int) -> int:
    """Return the threads for a process that has lately used `own_cores`, while `idle_cores` had no work."""
    return max(least, min(math.floor(own_cores + idle_cores + TOLERATED_LOAD), MAX_THREADS))


class SpareCores:
    """Keeps the number of PyTorch's threads at what other processes leave, and at `least` the process's own share."""

    def __init__(self, least: int) -> None:
        self._least = least
        self._cores = usable_cores()
        self._clocks = self._read_clocks()

    def lend_to(self, model: nn.Module) -> None:
        """Adjust the threads at each of a model's layers, in the forward and in the backward run.

        Under a container's quota, the idle cores are its host's, so none are lent.
        """
        if (
            len(self._cores) <= cpu_quota()
            and self._least < min(len(self._cores), MAX_THREADS)
            and sum(each.numel() for each in model.parameters()) >= MIN_PARAMETERS
        ):
            for layer in filter(is_decoder_layer, model.modules()):
                layer.register_forward_pre_hook(self._before_layer)

    def _before_layer(self, layer: nn.Module, arguments: tuple[Any, ...]) -> None:
        self._adjust()
        if arguments and isinstance(arguments[0], Tensor) and arguments[0].requires_grad:
            arguments[0].register_hook(lambda gradient: self._adjust())

    def _adjust(self) -> None:
        if time.monotonic() < self._clocks[0] + WINDOW_S:
            return
        before = self._clocks
        self._clocks = self._read_clocks()
        wall_s, own_s, idle_s = (now - then for now, then in zip(self._clocks, before, strict=True))
        threads = thread_count(own_s / wall_s, idle_s / wall_s, self._least)
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)

    def _read_clocks(self) -> tuple[float, float, float]:
        """Return the wall time, this process's CPU time, and the idle time of the cores that it may use."""
        idle_s = sum(times.idle for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in self._cores)
        return time.monotonic(), time.process_time(), idle_s
