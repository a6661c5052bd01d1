"""Asking for the nodes and devices that a run's rollouts need, before anything waits for its GPUs."""

import logging
from contextlib import ExitStack

from clawtree.actors.harness.needs import GUI_AGENT, LOCAL_DEVICE, OWN_HARNESS, Resources, mean_need, need_of
from clawtree.jobs.launch.autoscaler import Autoscaler
from clawtree.jobs.launch.device_hosts import DeviceHosts
from clawtree.jobs.launch.sandbox_nodes import SandboxNodes
from clawtree.jobs.plan.plan import Plan

log = logging.getLogger(__name__)


class RolloutCapacity:
    """The sandbox nodes and device hosts of a run. They stay reserved until `stack` closes."""

    def __init__(self, run: str, plan: Plan, autoscaler: Autoscaler, gpu_nodes: int, stack: ExitStack) -> None:
        harness = plan.settings.harness
        rollouts = plan.settings.rollouts
        needs = [need_of(name, rollouts.memory_mb, rollouts.cpus, _usual_need(plan)) for name in harness.name]
        self.needs = dict(zip(plan.harnesses, needs, strict=True))
        """What one rollout of each harness takes of its node."""
        need = mean_need(needs, harness.shares)
        self.devices: DeviceHosts | None = None
        if plan.back_ends:
            self.devices = DeviceHosts(run, plan, autoscaler, stack)
            self.concurrency = self.devices.concurrency
            most = self.devices.per_node
            other_nodes = gpu_nodes + self.devices.kvm_nodes
        else:
            self.concurrency = rollouts.concurrency
            most = None
            other_nodes = gpu_nodes
        self.nodes = SandboxNodes(self.concurrency, need, autoscaler, stack, most=most, other_nodes=other_nodes)
        self._announce(need)

    def _announce(self, need: Resources) -> None:
        room = sum(map(self.nodes.room, self.nodes.usable().values()))
        if self.nodes.expected > room:
            log.info("Asking for sandbox nodes for %d rollouts; `ray status` shows their start", self.nodes.expected)
        most = min(max(room, self.nodes.expected), self.concurrency)
        if not most:  # The nodes are GPU nodes or machines on premises, and have yet to join.
            return
        if self.devices:
            log.info("Episodes at once: %d", most)
        elif most < self.concurrency:
            log.warning(
                "The nodes have room for %d of rollouts.concurrency=%d, at %.0f MB and %.3g cores each; "
                "rollouts.memory_mb and rollouts.cpus set those",
                *(most, self.concurrency, need.memory_mb, need.cpus),
            )


def _usual_need(plan: Plan) -> Resources:
    """The need of a harness that Clawtree has no figures for."""
    if any(back_end.is_local for back_end in plan.back_ends):
        return LOCAL_DEVICE
    return GUI_AGENT if plan.back_ends else OWN_HARNESS
