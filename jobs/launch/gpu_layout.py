"""Laying a run's engines and learner workers out on GPUs, as the bundles of one placement group.

Ray keeps a bundle on one node. So the learner's bundles are as large as the nodes allow, which puts it on the fewest
nodes: FSDP gathers the whole model between its workers several times in each micro-batch.

For example, take two nodes with 8 GPUs each, 12 learner workers, and 2 engines with tensor_parallel=2. The engines
take 4 GPUs of the first node. The learner gets a bundle of 8 on the second, and one of 4 on the first. On a single
such node, 8 workers and those engines do not fit apart, so they are colocated in one bundle of 8.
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
    """The bundles of a run."""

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
    tensor_parallel = engine.tensor_parallel if engine else 1
    colocate = engine.colocate if engine and engines and learners else "false"
    layout = None
    if colocate != "true":
        layout = _separate(engines, tensor_parallel, learners, free)
    if layout is None and colocate != "false":
        layout = _colocated(engines, tensor_parallel, learners, free)
    if layout:
        return layout

    needed = engines * tensor_parallel + learners if colocate == "false" else max(engines * tensor_parallel, learners)
    if needed <= sum(free):
        raise InputError(
            f"too few nodes have {tensor_parallel} GPUs for each of {engines} engines; lower engine.tensor_parallel"
        )
    could_share = colocate == "false" and engines and learners and max(engines * tensor_parallel, learners) <= sum(free)
    share = "leave engine.colocate=false out, " if could_share else ""
    raise InputError(
        f"the run needs {needed} GPUs, and {sum(free)} are free or can be started; add nodes, {share}"
        "or lower engine.count, engine.tensor_parallel or learner.workers"
    )


def _separate(engines: int, tensor_parallel: int, learners: int, free: Sequence[int]) -> GpuLayout | None:
    """Give each GPU to one actor. Engines fill the smallest nodes, which leaves the largest to the learner."""
    before = sorted(free)
    left = list(before)
    if not _take_engines(engines, tensor_parallel, left):
        return None
    bundles = []
    for node in sorted(range(len(left)), key=left.__getitem__, reverse=True):
        count = min(learners, left[node])
        if count:
            bundles.append(Bundle(count, learners=count))
            left[node] -= count
            learners -= count
    if learners:
        return None
    return GpuLayout(bundles + [Bundle(tensor_parallel, engines=1)] * engines, _nodes_used(before, left))


def _colocated(engines: int, tensor_parallel: int, learners: int, free: Sequence[int]) -> GpuLayout | None:
    """Put engines on the learner's GPUs. Those that find no room there get their own."""
    before = sorted(free, reverse=True)
    left = list(before)
    bundles = []
    for node, gpus in enumerate(before):
        count = min(learners, gpus)
        if count:
            colocated = min(engines, math.ceil(count / tensor_parallel), gpus // tensor_parallel)
            bundles.append(Bundle(max(count, colocated * tensor_parallel), learners=count, engines=colocated))
            left[node] -= bundles[-1].gpus
            learners -= count
            engines -= colocated
    if learners or not _take_engines(engines, tensor_parallel, left):
        return None
    return GpuLayout(bundles + [Bundle(tensor_parallel, engines=1)] * engines, _nodes_used(before, left))


def _take_engines(engines: int, tensor_parallel: int, left: list[int]) -> bool:
    """Take the engines' GPUs out of `left`, from its first node on. Return whether all found room."""
    for node, gpus in enumerate(left):
        count = min(engines, gpus // tensor_parallel)
        left[node] -= count * tensor_parallel
        engines -= count
    return not engines


def _nodes_used(before: Sequence[int], after: Sequence[int]) -> int:
    return sum(had > has for had, has in zip(before, after, strict=True))
