"""Asking for the nodes and devices that a run's rollouts need, before anything waits for its GPUs."""

import logging
import sys
from contextlib import ExitStack

from ray import cloudpickle

from clawtree.actors.harness.needs import Resources, mean_need
from clawtree.actors.rollout.admission import mean_counted_need
from clawtree.core.plugins import names_plugin
from clawtree.jobs.launch.autoscaler import Autoscaler
from clawtree.jobs.launch.sandbox_nodes import SandboxNodes
from clawtree.jobs.plan.plan import Plan

log = logging.getLogger(__name__)


class RolloutCapacity:
    """The nodes of a run's rollout workers, and what its rollout kind reserves. Both are held until `stack` closes."""

    def __init__(self, run: str, plan: Plan, autoscaler: Autoscaler, gpu_nodes: int, stack: ExitStack) -> None:
        assert plan.rollouts is not None
        send_own_kind_by_value(plan)
        self.workers = plan.rollouts.reserve(run, plan, autoscaler, stack)
        need = mean_need(list(self.workers.needs.values()), plan.settings.harness.shares)
        need += mean_counted_need(plan.rollouts.tasks, plan.settings.rollouts)
        self.nodes = SandboxNodes(
            self.workers.concurrency,
            need,
            autoscaler,
            stack,
            max_per_node=self.workers.max_per_node,
            other_nodes=gpu_nodes + self.workers.extra_nodes,
        )
        self._announce(need)

    def _announce(self, need: Resources) -> None:
        room = sum(self.nodes.room(node) for node in self.nodes.usable().values())
        if self.nodes.expected > room:
            log.info("Asking for sandbox nodes for %d rollouts; `ray status` shows their start", self.nodes.expected)
        at_once = min(max(room, self.nodes.expected), self.workers.concurrency)
        log.debug("Running nodes have room for %d rollouts, and reserved ones for %d", room, self.nodes.expected)
        if at_once:  # Otherwise the nodes are GPU nodes or machines on premises, and have yet to join.
            self.workers.announce(at_once, need)


def send_own_kind_by_value(plan: Plan) -> None:
    """Have Ray send the code of a `FILE.py:NAME` rollout kind with its actors, whose nodes cannot import the file."""
    if names_plugin(plan.settings.rollouts.kind):
        cloudpickle.register_pickle_by_value(sys.modules[type(plan.rollouts).__module__])
