"""An auditor on each sandbox node of a Ray cluster. One that fails is replaced, and its task goes to another."""

import asyncio
import itertools
import logging
import math
import secrets
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import ray

from clawtree.actors.harness.catalogue import HARNESSES
from clawtree.actors.runtime import hosting
from clawtree.actors.runtime.cluster import ray_cluster
from clawtree.actors.runtime.hosting import Actor
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.task import Task
from clawtree.core.errors import Fault
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.launch.autoscaler import START_TIMEOUT_S, Autoscaler
from clawtree.jobs.launch.sandbox_nodes import SandboxNodes
from clawtree.synth.checks.audit import AuditResult, DraftAuditor

POLL_S = 5
AUDIT_TIMEOUT_S = 3600
"""The time limit of one audit, including its wait for a free slot."""

log = logging.getLogger(__name__)


@contextmanager
def ray_auditors(settings: Settings, scoring: Scoring) -> Iterator["DraftAuditorPool"]:
    with ray_cluster(settings.ray) as shared, ExitStack() as stack:
        yield DraftAuditorPool(settings, scoring, Autoscaler.of_cluster(shared), stack)


class DraftAuditorPool:
    """Sends each draft to the least loaded `DraftAuditor` actor, and starts one on each node that joins."""

    def __init__(self, settings: Settings, scoring: Scoring, autoscaler: Autoscaler, stack: ExitStack) -> None:
        rollouts = settings.rollouts
        self._run = f"clawtree-{secrets.token_hex(3)}"
        self._build = partial(DraftAuditor, settings, scoring)
        self._retries = rollouts.retries
        need = HARNESSES["shell"].NEEDS.with_overrides(rollouts.memory_mb, rollouts.cpus)
        self._nodes = SandboxNodes(rollouts.concurrency, need, autoscaler, stack)
        self._actors: dict[str, Actor[DraftAuditor]] = {}
        self._load: Counter[str] = Counter()
        self._numbers = itertools.count()
        self._polled_at = -math.inf
        stack.callback(self._close)
        self._start_actors()

    async def audit(self, task: Task) -> AuditResult:
        for _ in range(self._retries + 1):
            node, actor = await self._choose()
            self._load[node] += 1
            try:
                return await asyncio.wait_for(actor.remote.audit(task), AUDIT_TIMEOUT_S)
            except TimeoutError:
                last = Fault("sandbox", f"an audit did not end within {AUDIT_TIMEOUT_S} s")
            except Fault as fault:
                if await _answers(actor):  # It has tried again itself.
                    raise
                last = fault
            finally:
                self._load[node] -= 1
            if self._actors.get(node) is actor:
                log.warning("An auditing actor is lost, and is replaced: %s", last)
                self._actors.pop(node).kill()
                self._polled_at = -math.inf
        raise last

    async def _choose(self) -> tuple[str, Actor[DraftAuditor]]:
        deadline = time.monotonic() + START_TIMEOUT_S
        while not self._start_actors():
            if time.monotonic() > deadline:
                raise Fault("node", f"the cluster has had no node for sandboxes for {START_TIMEOUT_S} s")
            await asyncio.sleep(POLL_S)
        return min(self._actors.items(), key=lambda item: self._load[item[0]])

    def _start_actors(self) -> bool:
        """Start an actor on each new node, at most every `POLL_S`. Return whether the pool has any actor."""
        if time.monotonic() > self._polled_at + POLL_S:
            self._polled_at = time.monotonic()
            for node in self._nodes.usable().keys() - self._actors.keys():
                log.debug("Starting an auditing actor on node %s", node)
                self._actors[node] = Actor(
                    hosting.Sandbox, self._run, self._build, index=next(self._numbers), node=node
                )
        return bool(self._actors)

    def _close(self) -> None:
        for actor in self._actors.values():
            hosting.close_quietly(actor.remote.close)
            actor.kill()


async def _answers(actor: Actor[DraftAuditor]) -> bool:
    try:
        await asyncio.wait_for(actor.ready(), hosting.CLOSE_TIMEOUT_S)
    except (ray.exceptions.RayError, TimeoutError):
        return False
    return True
