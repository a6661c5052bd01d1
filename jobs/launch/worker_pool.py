"""The pool of rollout workers: starting them where nodes have room, and replacing those that die.

A worker that dies is marked dead in the buffer first, so that nothing which it still reports is counted.

For example, take rollouts.concurrency=600 and two nodes with room for 500 rollouts each. Both are filled to the same
share, so each gets 300. With sandbox.slots=256 that is two workers of 150 slots on each node.
"""

import asyncio
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.harness.needs import Resources
from clawtree.actors.rollout.admission import ResourceBudget
from clawtree.actors.rollout.worker import RolloutWorker
from clawtree.actors.runtime import hosting
from clawtree.actors.runtime.hosting import Actor, submit
from clawtree.core.errors import ClawtreeError, Fault
from clawtree.jobs.launch.autoscaler import START_TIMEOUT_S
from clawtree.jobs.launch.parts.worker_site import Site
from clawtree.jobs.launch.proxies import Proxies
from clawtree.jobs.launch.rollout_capacity import RolloutCapacity
from clawtree.jobs.launch.sandbox_nodes import share_out
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.supervision.supervisor import Supervisor, fetch
from clawtree.proxy.server.admin import ProxyAddress, ProxyAdmin

POLL_NODES_S = 5
MAX_LOSSES = 5
"""How many times over the whole pool may be lost, with no rollout scored between."""

log = logging.getLogger(__name__)


@dataclass
class _Member:
    """One worker of the pool."""

    site: Site[Actor[Any]]
    budget: ResourceBudget
    proxy_address: ProxyAddress
    """The replicas that the worker was last told of."""
    worker: RolloutWorker = field(init=False)
    work_call: Any = None
    """The worker's main loop, which ends only by failing."""
    check_call: Any = None
    """The worker's first check of its actors, which may have to install a harness. `None` once it has ended."""
    started_at: float = field(default_factory=time.monotonic)

    def is_overdue(self) -> bool:
        """Return whether the worker's actors have failed to start in time."""
        if self.check_call and ray.wait([self.check_call], timeout=0)[0]:
            self.check_call = None
        return self.check_call is not None and time.monotonic() > self.started_at + START_TIMEOUT_S


class RolloutWorkerPool:
    """The rollout workers of a run, of whichever rollout kind. The supervisor calls `health_check` while it waits."""

    def __init__(
        self,
        run: str,
        plan: Plan,
        capacity: RolloutCapacity,
        proxies: Proxies,
        buffer: Actor[RolloutBuffer],
        stack: ExitStack,
    ) -> None:
        self._run = run
        self._plan = plan
        self._proxies = proxies
        self._buffer = buffer
        self._workers = capacity.workers
        self._concurrency = capacity.workers.concurrency
        self._nodes = capacity.nodes
        self._members: list[_Member] = []
        self._started = 0
        self._peak_slots = 0
        self._lost_slots: Counter[int] = Counter()
        """The slots that were lost, by the number of rollouts scored until then."""
        self._polled_at = -math.inf
        self._had_nodes_at = time.monotonic()
        stack.callback(self._close)

    def scale_up(self) -> list[Actor[object]]:
        """Start workers for the rollouts that have no slot, where nodes have room. Return the new actors."""
        missing = self._concurrency - self._slots()
        now = time.monotonic()
        if self._members:
            self._had_nodes_at = now
        if not missing or now < self._polled_at + POLL_NODES_S:
            return []
        self._polled_at = now
        nodes = self._nodes.usable()
        if nodes:
            self._had_nodes_at = now
        elif now > self._had_nodes_at + START_TIMEOUT_S:
            raise ClawtreeError(f"no sandbox node started within {START_TIMEOUT_S} s; `ray status` shows why")

        rooms = {node: self._nodes.room(resources) for node, resources in nodes.items()}
        quotas = self._quotas(rooms)
        shares = share_out({node: quota - self._slots(node) for node, quota in quotas.items()}, missing)
        hosts = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}
        if shares and len(hosts) > 1:
            log.info("Sandboxes run on %s", ", ".join(hosts.get(node, node) for node in shares))
        self._proxies.keep_only(hosts)
        self._workers.keep_only(hosts)

        first_new = len(self._members)
        for node, share in shares.items():
            self._proxies.provide(node, quotas[node])
            count = math.ceil(share / self._plan.settings.sandbox.slots)
            for index in range(count):
                slots = len(range(index, share, count))  # The share, dealt out evenly.
                part_of_node = slots / min(rooms[node], self._concurrency)
                self._start_worker(node, slots, nodes[node] * part_of_node)
        self._peak_slots = max(self._peak_slots, self._slots())
        return [actor for member in self._members[first_new:] for actor in member.site.actors]

    def health_check(self, supervisor: Supervisor) -> None:
        """Replace the workers that are lost, and set new ones to work. Any other failure of a worker is raised."""
        self._remove_dead(supervisor.status.scored)
        self.scale_up()
        self._proxies.refresh()
        for member in self._members:
            address = self._proxies.of(member.site.node)
            if address.replicas and address != member.proxy_address:
                log.debug("RolloutWorker-%s now uses %d proxy replicas", member.site.name, len(address.replicas))
                member.proxy_address = address
                submit(member.worker.reroute, address.replicas)
            if member.work_call is None:
                member.check_call = submit(member.worker.check)
                member.work_call = submit(member.worker.work, self._buffer.remote, member.budget, member.site.name)

    def _quotas(self, rooms: dict[str, int]) -> dict[str, int]:
        """Return the rollouts that each node should take, so that all are equally full once the rest have started."""
        fill = self._concurrency / max(self._nodes.expected, sum(rooms.values()), self._concurrency)
        return {node: min(math.ceil(room * fill), room) for node, room in rooms.items()}

    def _slots(self, node: str | None = None) -> int:
        return sum(member.site.slots for member in self._members if node in (None, member.site.node))

    def _start_worker(self, node: str, slots: int, resources: Resources) -> None:
        name = str(self._started)
        address = self._proxies.of(node)
        log.debug("Starting RolloutWorker-%s on node %.8s with %d slots and %s", name, node, slots, resources)

        def new_actor(host: type[hosting.Host], build: Callable[[], object], restarts: bool) -> Actor[object]:
            return Actor(host, self._run, build, index=int(name), node=node, restarts=restarts)

        site = Site(self._plan, name, node, slots, address, self._proxies.reply_timeout_s, new_actor)
        member = _Member(site, ResourceBudget(slots, resources, self._workers.needs), address)
        self._members.append(member)  # First, so that its actors are ended even if its start fails.
        self._started += 1
        member.worker = self._workers.start(site)

    def _remove_dead(self, scored: int) -> None:
        calls = [member.work_call for member in self._members if member.work_call]
        ended = ray.wait(calls, num_returns=len(calls), timeout=0)[0] if calls else []
        for member in [member for member in self._members if member.work_call in ended]:
            try:
                ray.get(member.work_call)
            except RayError as error:
                is_lost = isinstance(error, hosting.DEATHS) or isinstance(hosting.own_error(error), Fault)
                if not is_lost:
                    fetch(member.work_call)  # Raises the worker's own error.
                self._mark_dead(member, hosting.summarise(error), scored)
        for member in [member for member in self._members if member.is_overdue()]:
            self._mark_dead(member, f"Its actors did not start within {START_TIMEOUT_S} s.", scored)

    def _mark_dead(self, member: _Member, cause: str, scored: int) -> None:
        name = member.site.name
        fetch(submit(self._buffer.remote.mark_dead, name, cause))
        self._members.remove(member)
        member.site.stack.close()
        self._workers.release(name)
        # In the background, since replicas on a lost node keep the call waiting.
        threading.Thread(target=_close_sessions, args=(member.proxy_address, name), daemon=True).start()
        self._lost_slots[scored] += member.site.slots
        if self._lost_slots[scored] >= MAX_LOSSES * self._peak_slots:
            raise ClawtreeError(f"the rollout workers keep dying: {cause}")
        log.warning("A rollout worker was lost, and another takes its place. %s", cause)

    def _close(self) -> None:
        for member in self._members:
            member.site.stack.close()


def _close_sessions(address: ProxyAddress, worker: str) -> None:
    asyncio.run(ProxyAdmin(address, worker).release())
