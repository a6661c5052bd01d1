"""The workers of the `sandbox` rollout kind. Each has a `Sandbox` actor and a `Harness` actor on its own node."""

import logging
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from clawtree.actors.harness.launch import HarnessKind
from clawtree.actors.harness.needs import Resources
from clawtree.actors.harness.runner import HarnessRunner, ModelLimits
from clawtree.actors.rollout import chat_rollout
from clawtree.actors.rollout.sandbox_rollout import SandboxRolloutWorker
from clawtree.actors.rollout.worker import RolloutWorker
from clawtree.actors.runtime import hosting
from clawtree.actors.sandbox.kinds import SandboxKind
from clawtree.core.registry import Entry
from clawtree.jobs.launch import builders
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.plan.private_paths import private_paths
from clawtree.jobs.plan.rollout_kind import WorkerSite

log = logging.getLogger(__name__)


class SandboxWorkers:
    """The `RolloutWorkers` of sandboxes. They share nothing, so only the nodes' memory and cores limit them."""

    def __init__(self, plan: Plan, programs: dict[str, HarnessKind], sandbox: Entry[SandboxKind]) -> None:
        rollouts = plan.settings.rollouts
        self._plan = plan
        self._programs = programs
        self._sandbox = sandbox
        needs = {
            name: program.NEEDS.with_overrides(rollouts.memory_mb, rollouts.cpus) for name, program in programs.items()
        }
        self.needs = {name: needs.get(name, chat_rollout.NEEDS) for name in plan.harnesses}
        self.concurrency = rollouts.concurrency
        self.max_per_node: int | None = None
        self.extra_nodes = 0

    def announce(self, at_once: int, need: Resources) -> None:
        if at_once < self.concurrency:
            log.warning(
                "The nodes have room for %d of rollouts.concurrency=%d, at %.0f MB and %.3g cores each; "
                "rollouts.memory_mb and rollouts.cpus set those",
                at_once,
                self.concurrency,
                need.memory_mb,
                need.cpus,
            )

    def start(self, site: WorkerSite) -> RolloutWorker:
        plan = self._plan
        settings = plan.settings

        build_sandboxes = partial(
            builders.sandboxes, settings.sandbox, site.slots, private_paths(settings), self._sandbox
        )
        sandboxes = site.start_actor(hosting.Sandbox, build_sandboxes, restarts=True)
        site.stack.callback(hosting.close_quietly, sandboxes.close)

        model = ModelLimits(plan.context, settings.sampling.max_tokens, site.reply_timeout_s)
        build_harness = partial(HarnessRunner, self._programs, settings.harness, model, sandboxes, site.proxy)
        harness = site.start_actor(hosting.Harness, build_harness, restarts=True)

        limits = replace(site.limits, nominal_reply_tokens=model.nominal_reply_tokens)
        worker: Callable[..., RolloutWorker] = SandboxRolloutWorker
        if len(plan.harnesses) > len(self._programs):
            chat = chat_rollout.ChatPlan(site.limits, site.reply_timeout_s, plan.scoring)
            worker = partial(chat_rollout.MixedRolloutWorker, chat)
        build_worker = partial(
            worker,
            settings.rollouts,
            limits,
            sandboxes,
            harness,
            site.proxy,
            plan.scoring,
            replay=plan.replays,
            anchors=plan.records_anchors,
            network=settings.sandbox.network,
        )
        return site.start_actor(hosting.RolloutWorker, build_worker)

    def release(self, worker: str) -> None:
        """Do nothing: a worker's sandboxes end with its own actors."""

    def keep_only(self, nodes: Collection[str]) -> None:
        """Do nothing: no actor outlives its worker."""
