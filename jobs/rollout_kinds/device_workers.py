"""The workers of the `device` rollout kind, and the `Device` actors from which they lease.

Browsers and desktops run on each worker's node, and emulators on the nodes with the resource `kvm`. Phones and
servers have one actor for the whole cluster, which keeps their leases exclusive.
"""

import logging
import math
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from clawtree.actors.device.pool import DevicePool
from clawtree.actors.harness.needs import GUI_AGENT, LOCAL_DEVICE, Resources
from clawtree.actors.harness.settings import GUI
from clawtree.actors.rollout.gui.device_rollout import DeviceRolloutWorker, GuiPlan
from clawtree.actors.rollout.gui.pools import DevicePools
from clawtree.actors.rollout.worker import RolloutWorker
from clawtree.actors.runtime import hosting
from clawtree.actors.runtime.hosting import Actor, submit
from clawtree.core.errors import require
from clawtree.jobs.launch.autoscaler import running_nodes
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.plan.rollout_kind import NodeSupply, WorkerSite

if TYPE_CHECKING:
    from clawtree.jobs.rollout_kinds.device import BackEnd, DeviceRollouts

KVM = "kvm"

log = logging.getLogger(__name__)


class DeviceWorkers:
    """The `RolloutWorkers` of devices.

    The devices of `tasks.source` set the concurrency. Held-out tasks on other devices wait for their leases.
    """

    def __init__(self, run: str, plan: Plan, kind: "DeviceRollouts", autoscaler: NodeSupply, stack: ExitStack) -> None:
        settings = plan.settings
        self._run = run
        self._plan = plan
        self._kind = kind
        self._autoscaler = autoscaler
        self._stack = stack
        self._here = ray.get_runtime_context().get_node_id()
        self._started = 0
        self._local_back_ends = [back_end.kind for back_end in kind.back_ends if back_end.is_local]
        self._by_node: dict[str, Actor[DevicePool]] = {}
        self._by_back_end: dict[str, list[Actor[DevicePool]]] = {}

        self.extra_nodes = 0
        for back_end in kind.back_ends:
            if back_end.needs_kvm:
                self._by_back_end[back_end.kind] = self._start_on_kvm_nodes()
            elif not back_end.is_local:
                self._by_back_end[back_end.kind] = [self._start_pool(node=self._here)]

        need = LOCAL_DEVICE if self._local_back_ends else GUI_AGENT
        self.needs = {GUI: need.with_overrides(settings.rollouts.memory_mb, settings.rollouts.cpus)}
        self.concurrency = settings.rollouts.concurrency
        self.max_per_node: int | None = None
        training = kind.back_ends[0]
        if training.is_local:
            self.max_per_node = settings.devices.count
        else:
            self.concurrency = min(self.concurrency, self._devices_in_use(training))

    def announce(self, at_once: int, need: Resources) -> None:
        log.info("Episodes at once: %d", at_once)

    def start(self, site: WorkerSite) -> RolloutWorker:
        plan = self._plan
        settings = plan.settings
        gui_plan = GuiPlan(
            settings=settings.gui,
            profile=self._kind.profile,
            limits=site.limits,
            timeout_s=settings.harness.timeout_s,
            reply_timeout_s=site.reply_timeout_s,
            replay=plan.replays,
            anchors=plan.records_anchors,
            skills=self._kind.skills,
        )
        build = partial(DeviceRolloutWorker, gui_plan, self._pools_for(site), site.proxy, plan.scoring)
        return site.start_actor(hosting.RolloutWorker, build)

    def release(self, worker: str) -> None:
        """End a dead worker's leases, without waiting: a pool may have been lost with it."""
        shared = [actor for actors in self._by_back_end.values() for actor in actors]
        for actor in [*self._by_node.values(), *shared]:
            with suppress(ValueError):
                submit(actor.remote.release_all, worker)

    def keep_only(self, nodes: Collection[str]) -> None:
        for node in self._by_node.keys() - nodes:
            self._by_node.pop(node).kill()

    def _devices_in_use(self, back_end: "BackEnd") -> int:
        devices = self._plan.settings.devices
        if back_end.capacity:
            return max(back_end.capacity - devices.spares, 1)
        return len(self._by_back_end[back_end.kind]) * devices.count

    def _pools_for(self, site: WorkerSite) -> DevicePools:
        """Return the pools from which a worker leases. Its node's own is started if it has none yet."""
        if self._local_back_ends and site.node not in self._by_node:
            self._by_node[site.node] = self._start_pool(node=site.node)
        pools = {kind: [self._by_node[site.node].remote] for kind in self._local_back_ends}
        for kind, actors in self._by_back_end.items():
            pools[kind] = [actor.remote for actor in actors]
        return DevicePools(pools, site.name)

    def _start_on_kvm_nodes(self) -> list[Actor[DevicePool]]:
        settings = self._plan.settings
        if settings.ray.address in (None, "local"):
            return [self._start_pool(node=self._here)]
        running = [node for node in running_nodes().values() if node.get(KVM)]
        offered = max(len(running), len(self._autoscaler.startable(KVM)))
        require(
            offered, "emulators need a node with the Ray resource `kvm`, and the cluster has none; see cluster.yaml"
        )
        nodes = min(offered, math.ceil(settings.rollouts.concurrency / settings.devices.count))
        log.info("Emulators run on %d nodes with KVM; `ray status` shows their start", nodes)
        self.extra_nodes = nodes
        group = placement_group([{KVM: 1}] * nodes, "STRICT_SPREAD")
        self._stack.callback(remove_placement_group, group)
        return [self._start_pool(bundle=(group, index)) for index in range(nodes)]

    def _start_pool(self, **placement: Any) -> Actor[DevicePool]:
        settings = self._plan.settings
        needs_anchors = self._plan.job.is_rl and settings.algorithm.needs_anchors
        devices = replace(settings.devices, ui_tree=settings.devices.ui_tree and needs_anchors)
        log.debug("Starting Device-%d at %s", self._started, placement)
        actor = Actor(
            hosting.Device, self._run, partial(DevicePool, devices), index=self._started, restarts=True, **placement
        )
        self._started += 1
        self._stack.callback(actor.kill)
        self._stack.callback(hosting.close_quietly, actor.remote.close, hosting.DEVICES_CLOSE_TIMEOUT_S)
        return actor
