"""Where a run's engines and learner compute, in what precision, and how weights travel between them."""

from contextlib import ExitStack
from typing import Any
from urllib.parse import urlsplit

import ray

from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.models import Compute
from clawtree.core.errors import listed, require
from clawtree.jobs import builders, gpus
from clawtree.jobs.monitor import Monitor
from clawtree.jobs.settings import Settings


class Hardware:
    def __init__(self, settings: Settings, engine: EngineSettings | None, monitor: Monitor, stack: ExitStack) -> None:
        """`engine` is `None` for a run that starts none. Any GPUs stay reserved until `stack` closes."""
        self.here = ray.get_runtime_context().get_node_id()
        self._settings = settings
        self._engine = engine
        self._monitor = monitor
        self._stack = stack
        self._compute: Compute | None = None
        self._bundles: list[Any] = []
        """Engines take theirs first."""
        self._taken = 0

    def precision(self) -> str:
        chosen = self._settings.dtype
        return chosen if chosen != "auto" else "bfloat16" if self._has_gpus() else "float32"

    def compute(self, learners: int = 0) -> Compute:
        """For the engines and `learners` ranks. The first call reserves their GPUs."""
        self._compute = self._compute or self._reserve(learners)
        return self._compute

    def take(self, compute: Compute) -> dict[str, Any]:
        """The place of the next actor that holds the model, as arguments of `Actor`."""
        if compute.device != "cuda":
            return {"node": self.here}
        self._taken += 1
        return {"gpus": compute.share, "bundle": self._bundles[(self._taken - 1) % len(self._bundles)]}

    def vacate(self) -> None:
        """Once all those actors have ended."""
        self._taken = 0

    def node_of(self, url: str) -> str:
        """Where an attached server's files can be staged."""
        hosts = {node["NodeManagerAddress"]: node["NodeID"] for node in ray.nodes() if node["Alive"]}
        return hosts.get(urlsplit(url).hostname, self.here)

    def transfer(self, compute: Compute) -> str:
        """`ray`, or where NCCL can work `nccl` or `auto`. It needs a GPU for each of its ranks, and a way between."""
        engine, learner = self._settings.engine, self._settings.learner
        hosts = {urlsplit(url).hostname for url in listed(engine.urls or "")}
        reachable = not on_loopback() or hosts <= {None, "localhost", "127.0.0.1", "::1"}
        own_gpus = compute.device == "cuda" and compute.share == 1
        possible = engine.name == "vllm" and not learner.lora_rank and own_gpus and reachable
        require(
            possible or engine.transfer != "nccl",
            "engine.transfer=nccl needs engine=vllm, full weights, GPUs that are not shared, "
            "and ray.address for servers on other machines; leave it out",
        )
        if not possible or engine.transfer == "ray":
            return "ray"
        return "nccl" if engine.urls else engine.transfer  # An attached server is checked for one way only.

    def _reserve(self, learners: int) -> Compute:
        engine, usable, dtype = self._engine, self._has_gpus(), self.precision()
        wanted = (engine.started * engine.tensor_parallel if engine else 0) + learners
        if not usable or not wanted:
            return Compute("cpu", dtype, 1 / max(wanted, 1))
        bundles = gpus.plan_bundles(engine, learners, gpus.gpu_supply())
        group = self._stack.enter_context(gpus.reserved(bundles, self._monitor))
        self._bundles = [(group, index) for index in range(len(bundles))]
        return Compute("cuda", dtype, sum(bundles) / wanted)

    def _has_gpus(self) -> bool:
        settings = self._settings
        usable = settings.device != "cpu" and gpus.gpu_supply().free >= 1
        usable = usable and bool(settings.ray.address or builders.cuda_works())
        require(usable or settings.device != "cuda", "device=cuda, but no GPU is free or usable; see `clawtree doctor`")
        return usable


def on_loopback() -> bool:
    return ray.util.get_node_ip_address().startswith("127.")
