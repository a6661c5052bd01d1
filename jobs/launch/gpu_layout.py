"""Laying a run's engines and learner workers out on GPUs, as the bundles of one placement group.

Ray keeps a bundle on one node. So the learner's bundles are as large as the nodes allow, which puts it on the fewest
nodes: FSDP gathers the whole model between its workers several times in each pass.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from clawtree.actors.engine.settings import EngineSettings
from clawtree.core.errors import InputError


@dataclass(frozen=True)
class Bundle:
    """GPUs on one node. Where it has both engines and learner workers, they take turns on the same GPUs."""

    gpus: int
    learners: int = 0
    engines: int = 0

    @property
    def is_shared(self) -> bool:
        return bool(self.learners and self.engines)


@dataclass(frozen=True)
class GpuLayout:
    bundles: list[Bundle]
    nodes: int
    """How many nodes the bundles need."""

    @property
    def gpus(self) -> int:
        return sum(bundle.gpus for bundle in self.bundles)

    @property
    def colocated(self) -> bool:
        return any(bundle.is_shared for bundle in self.bundles)


def plan_layout(engine: EngineSettings | None, learners: int, free: Sequence[int]) -> GpuLayout:
    """Lay the run out on nodes that have `free` GPUs each. Ray would wait for ever for what fits nowhere."""
    engines = engine.started if engine else 0
    width = engine.tensor_parallel if engine else 1
    colocate = engine.colocate if engine and engines and learners else "false"
    if colocate != "true" and (layout := _separate(engines, width, learners, free)):
        return layout
    if colocate != "false" and (layout := _colocated(engines, width, learners, free)):
        return layout

    needed = engines * width + learners if colocate == "false" else max(engines * width, learners)
    if needed <= sum(free):
        raise InputError(f"too few nodes have {width} GPUs for each of {engines} engines; lower engine.tensor_parallel")
    could_share = colocate == "false" and engines and learners and max(engines * width, learners) <= sum(free)
    raise InputError(
        f"the run needs {needed} GPUs, and {sum(free)} are free or can be started; add nodes, "
        f"{'leave engine.colocate=false out, ' if could_share else ''}"
        "or lower engine.count, engine.tensor_parallel or learner.workers"
    )


def _separate(engines: int, width: int, learners: int, free: Sequence[int]) -> GpuLayout | None:
    """Give each GPU to one actor. Engines fill the smallest nodes, which leaves the largest to the learner."""
    before = sorted(free)
    left = list(before)
    if not _take_engines(engines, width, left):
        return None
    bundles = []
    for node in sorted(range(len(left)), key=left.__getitem__, reverse=True):
        if count := min(learners, left[node]):
            bundles.append(Bundle(count, learners=count))
            left[node] -= count
            learners -= count
    if learners:
        return None
    return GpuLayout(bundles + [Bundle(width, engines=1)] * engines, _nodes_used(before, left))


def _colocated(engines: int, width: int, learners: int, free: Sequence[int]) -> GpuLayout | None:
    """Put engines on the learner's GPUs. Those that find no room there get their own."""
    before = sorted(free, reverse=True)
    left = list(before)
    bundles = []
    for node, gpus in enumerate(before):
        if count := min(learners, gpus):
            guests = min(engines, math.ceil(count / width), gpus // width)
            bundles.append(Bundle(max(count, guests * width), learners=count, engines=guests))
            left[node] -= bundles[-1].gpus
            learners -= count
            engines -= guests
    if learners or not _take_engines(engines, width, left):
        return None
    return GpuLayout(bundles + [Bundle(width, engines=1)] * engines, _nodes_used(before, left))


def _take_engines(engines: int, width: int, left: list[int]) -> bool:
    """Take the engines' GPUs out of `left`, from its first node on. Return whether all found room."""
    for node, gpus in enumerate(left):
        count = min(engines, gpus // width)
        left[node] -= count * width
        engines -= count
    return not engines


def _nodes_used(before: Sequence[int], after: Sequence[int]) -> int:
    return sum(had > has for had, has in zip(before, after, strict=True))
