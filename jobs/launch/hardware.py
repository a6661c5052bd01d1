"""Where a run's engines and learner compute, in what precision, and how weights travel between them."""

import logging
import os
import time
from contextlib import ExitStack
from functools import cached_property
from urllib.parse import urlsplit

import ray

from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.model_files.local import Compute
from clawtree.actors.runtime.forking.server import PRELOAD_VARIABLE
from clawtree.core.errors import require
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.launch import builders
from clawtree.jobs.launch.autoscaler import Autoscaler
from clawtree.jobs.launch.gpu_layout import plan_layout
from clawtree.jobs.launch.gpus import GpuReservation, Placement, free_gpus
from clawtree.jobs.launch.parts.preloads import COMPUTING_MODULES
from clawtree.jobs.reporting.terminal import progress
from clawtree.jobs.supervision.supervisor import Supervisor

JOIN_TIMEOUT_S = 900
"""How long a run waits for machines on premises, which may be broken, before it goes on without them."""
ALLOCATOR = "PYTORCH_ALLOC_CONF"

log = logging.getLogger(__name__)


class Hardware:
    """The GPUs or cores of a run's engines and of `learners` ranks. Any GPUs stay reserved until `stack` closes."""

    def __init__(
        self,
        settings: Settings,
        engine: EngineSettings | None,
        learners: int,
        autoscaler: Autoscaler,
        supervisor: Supervisor,
        stack: ExitStack,
    ) -> None:
        """Reserve nothing yet. `engine` is `None` for a run that starts none."""
        self.here = ray.get_runtime_context().get_node_id()
        self._settings = settings
        self._engine = engine
        self._learners = learners
        self._autoscaler = autoscaler
        self._supervisor = supervisor
        self._stack = stack
        self._placements: tuple[list[Placement], list[Placement]] | None = None

    @cached_property
    def compute(self) -> Compute:
        """The device, precision and share of the cores of each engine and rank."""
        on_gpus = self._has_gpus()
        dtype = self._settings.dtype
        if dtype == "auto":
            dtype = "bfloat16" if on_gpus else "float32"
        if on_gpus and self._gpus_wanted:
            return Compute("cuda", dtype, 1)
        if self._colocate_asked:
            return Compute("cpu", dtype, 1 / max(self._learners, self._gpus_wanted - self._learners))
        return Compute("cpu", dtype, 1 / max(self._gpus_wanted, 1))

    @cached_property
    def _reservation(self) -> GpuReservation | None:
        if self.compute.device != "cuda":
            return None
        layout = plan_layout(self._engine, self._learners, free_gpus(self._autoscaler))
        if layout.colocated:
            log.info("Engines and learner take turns on %d %s", layout.gpus, "GPUs" if layout.gpus > 1 else "GPU")
        reservation = GpuReservation(layout, self._supervisor)
        self._stack.callback(reservation.release)
        return reservation

    def request_gpus(self) -> int:
        """Ask for the GPUs, without waiting for them. Return the number of nodes that they need."""
        return self._reservation.layout.nodes if self._reservation else 0

    @property
    def colocated(self) -> bool:
        """Whether engines and learner take turns."""
        return self._reservation.layout.colocated if self._reservation else self._colocate_asked

    @property
    def placement_here(self) -> Placement:
        """The placement on this node of an actor that needs PyTorch.

        On CPUs, a learner and its engines share one import of it. With GPUs each makes its own, since CUDA does not
        survive a fork.
        """
        if self._learners and self.compute.device == "cpu":
            return {"node": self.here, "env": {PRELOAD_VARIABLE: ",".join(COMPUTING_MODULES)}}
        return {"node": self.here}

    def engine_placements(self) -> list[Placement]:
        """Wait for the GPUs, and return the placement of each engine that the run starts."""
        engines, _ = self._place()
        return engines

    def learner_placements(self) -> list[Placement]:
        """Wait for the GPUs, and return the placement of each rank."""
        _, placements = self._place()
        if self.compute.device != "cuda":
            return placements
        # Micro-batches differ in size, which would fragment memory segments of a fixed size.
        allocator = {ALLOCATOR: os.environ.get(ALLOCATOR, "expandable_segments:True")}
        return [placement | {"env": placement.get("env", {}) | allocator} for placement in placements]

    def forget_placements(self) -> None:
        """Forget the placements, once the actors have ended. A lost node's GPUs come back as other devices."""
        self._placements = None

    def node_of(self, url: str) -> str:
        """Return the node on which an attached server's files can be staged: its own if that is in the cluster."""
        hosts = {node["NodeManagerAddress"]: node["NodeID"] for node in ray.nodes() if node["Alive"]}
        return hosts.get(urlsplit(url).hostname, self.here)

    def transfer(self) -> str:
        """Return the transport of the weight sync: `ray`, or where NCCL can work `nccl` or `auto`.

        NCCL needs a separate GPU for each of its ranks, and a network path between them.
        """
        engine = self._settings.engine
        learner = self._settings.learner
        hosts = {urlsplit(url).hostname for url in engine.urls}
        reachable = not on_loopback() or hosts <= {None, "localhost", "127.0.0.1", "::1"}
        own_gpus = self.compute.device == "cuda" and not self.colocated
        possible = engine.kind.nccl and not learner.lora_rank and own_gpus and reachable
        require(
            possible or engine.transfer != "nccl",
            "engine.transfer=nccl needs engine=vllm, full weights, GPUs that are not shared, "
            "and ray.address for servers on other machines; leave it out",
        )
        if not possible or engine.transfer == "ray":
            return "ray"
        return "nccl" if engine.urls else engine.transfer  # An attached server is checked for one way only.

    @property
    def _gpus_wanted(self) -> int:
        """The GPUs that the run would take, if none were shared."""
        if self._engine is None:
            return self._learners
        return self._engine.started * self._engine.tensor_parallel + self._learners

    @property
    def _colocate_asked(self) -> bool:
        return bool(self._learners and self._engine and self._engine.colocate == "true")

    def _place(self) -> tuple[list[Placement], list[Placement]]:
        if self._reservation is None:
            here = self.placement_here
            engines = self._engine.started if self._engine else 0
            return [here] * engines, [here] * self._learners
        if self._placements is None:
            self._placements = self._reservation.placements(self._settings.engine.tensor_parallel)
        return self._placements

    def _has_gpus(self) -> bool:
        settings = self._settings
        if settings.device == "cpu":
            return False
        self._wait_for_machines()
        with progress("looking for GPUs"):
            usable = any(free_gpus(self._autoscaler)) and bool(settings.ray.address or builders.cuda_works())
        log.debug("GPUs are usable: %s", usable)
        require(usable or settings.device != "cuda", "device=cuda, but no GPU is free or usable; see `clawtree doctor`")
        return usable

    def _wait_for_machines(self) -> None:
        """Wait for machines on premises that may hold the GPUs, and have not joined yet just after `ray up`."""

        def is_short() -> bool:
            return bool(self._autoscaler.unknown_nodes()) and sum(free_gpus(self._autoscaler)) < self._gpus_wanted

        if is_short():
            log.info("Waiting for %d machines to join; `ray status` shows them", self._autoscaler.unknown_nodes())
        deadline = time.monotonic() + JOIN_TIMEOUT_S
        with progress("waiting for machines to join"):
            while is_short() and time.monotonic() < deadline:
                self._supervisor.pause()


def on_loopback() -> bool:
    """Return whether Ray listens on loopback only, as the embedded one does."""
    return ray.util.get_node_ip_address().startswith("127.")
