"""Where a run's `Device` actors are.

Browsers and desktops run on each sandbox node, and emulators on the nodes with the resource `kvm`. Phones and
servers have one actor for the whole cluster, which keeps their leases exclusive.
"""

import logging
import math
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from clawtree.actors.device.pool import DevicePool
from clawtree.actors.rollout.gui.pools import Pools
from clawtree.actors.runtime import hosting
from clawtree.actors.runtime.hosting import Actor, submit
from clawtree.core.errors import require
from clawtree.jobs.launch import builders
from clawtree.jobs.launch.autoscaler import Autoscaler, running_nodes
from clawtree.jobs.plan.plan import Plan

KVM = "kvm"

log = logging.getLogger(__name__)


class DeviceHosts:
    """The devices of `tasks.source` set the concurrency. Held-out tasks on other devices wait for their leases."""

    def __init__(self, run: str, plan: Plan, autoscaler: Autoscaler, stack: ExitStack) -> None:
        settings, first = plan.settings, plan.back_ends[0]
        self._run = run
        self._plan = plan
        self._autoscaler = autoscaler
        self._stack = stack
        self.kvm_nodes = 0
        """The nodes that are reserved for emulators."""
        self._count = 0
        self._local: dict[str, Actor[DevicePool]] = {}
        """By node."""
        self._shared: dict[str, list[Actor[DevicePool]]] = {}
        """By back end."""
        self._here = ray.get_runtime_context().get_node_id()
        for each in plan.back_ends:
            if not each.is_local:
                self._shared[each.kind] = self._start_on_kvm() if each.needs_kvm else [self._start(node=self._here)]
        self.per_node = settings.devices.count if first.is_local else None
        """The most rollouts on one sandbox node."""
        self.concurrency = settings.rollouts.concurrency
        if not first.is_local:
            in_use = first.capacity and max(first.capacity - settings.devices.spares, 1)
            self.concurrency = min(self.concurrency, in_use or len(self._shared[first.kind]) * settings.devices.count)

    @property
    def actors(self) -> list[Actor[DevicePool]]:
        return [*self._local.values(), *(actor for actors in self._shared.values() for actor in actors)]

    def pools(self, node: str, holder: str) -> Pools:
        """For a worker on this node."""
        local = [each.kind for each in self._plan.back_ends if each.is_local]
        if local and node not in self._local:
            self._local[node] = self._start(node=node)
        actors = {kind: [self._local[node]] for kind in local} | self._shared
        return Pools({kind: [actor.remote for actor in own] for kind, own in actors.items()}, holder)

    def release(self, holder: str) -> None:
        """It does not wait, since a pool may have been lost with the holder."""
        for actor in self.actors:
            with suppress(ValueError):
                submit(actor.remote.release_all, holder)

    def keep_only(self, nodes: Collection[str]) -> None:
        for node in self._local.keys() - nodes:
            self._local.pop(node).kill()

    def _start_on_kvm(self) -> list[Actor[DevicePool]]:
        settings = self._plan.settings
        if settings.ray.address in (None, "local"):
            return [self._start(node=self._here)]
        running = [node for node in running_nodes().values() if node.get(KVM)]
        nodes = max(len(running), len(self._autoscaler.startable(KVM)))
        require(nodes, "emulators need a node with the Ray resource `kvm`, and the cluster has none; see cluster.yaml")
        nodes = min(nodes, math.ceil(settings.rollouts.concurrency / settings.devices.count))
        log.info("Emulators run on %d nodes with KVM; `ray status` shows their start", nodes)
        self.kvm_nodes = nodes
        group = placement_group([{KVM: 1}] * nodes, "STRICT_SPREAD")
        self._stack.callback(remove_placement_group, group)
        return [self._start(bundle=(group, index)) for index in range(nodes)]

    def _start(self, **placement: Any) -> Actor[DevicePool]:
        settings = self._plan.settings
        anchors = self._plan.folder.job == "train" and settings.algorithm.needs_anchors
        build = partial(builders.devices, replace(settings.devices, ui_tree=settings.devices.ui_tree and anchors))
        actor = Actor(hosting.Device, self._run, build, index=self._count, restarts=True, **placement)
        self._count += 1
        self._stack.callback(actor.kill)
        self._stack.callback(hosting.close_quietly, actor.remote.close, hosting.DEVICES_CLOSE_TIMEOUT_S)
        return actor
