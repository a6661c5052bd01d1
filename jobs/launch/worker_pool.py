"""The actors that run rollouts: on each sandbox node, workers with a sandbox and a harness actor each, or devices.

A crew whose worker or node dies is written off first, so that nothing which it still reports is counted.
"""

import asyncio
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar, cast

import ray
from ray.exceptions import RayError

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.harness.needs import Resources
from clawtree.actors.harness.runner import HarnessRunner, ModelLimits
from clawtree.actors.harness.settings import GUI
from clawtree.actors.rollout.admission import ResourceBudget
from clawtree.actors.rollout.gui.device_rollout import DeviceRolloutWorker, GuiPlan
from clawtree.actors.rollout.sandbox_rollout import SandboxRolloutWorker
from clawtree.actors.rollout.worker import PATIENCE_S, RolloutWorker
from clawtree.actors.runtime import hosting
from clawtree.actors.runtime.hosting import Actor, submit
from clawtree.core.errors import ClawtreeError, Fault
from clawtree.gui_agent.agent import AgentProfile
from clawtree.jobs.launch import builders
from clawtree.jobs.launch.autoscaler import START_TIMEOUT_S
from clawtree.jobs.launch.proxies import Proxies
from clawtree.jobs.launch.rollout_capacity import RolloutCapacity
from clawtree.jobs.launch.sandbox_nodes import share_out
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.plan.private_paths import private_paths
from clawtree.jobs.supervision.supervisor import Supervisor, fetch
from clawtree.proxy.server.admin import ProxyAddress, ProxyAdmin
from clawtree.proxy.sessions.session import Limits

T = TypeVar("T")
LOOK_EVERY_S = 5
MAX_LOSSES = 5
"""Times that every crew may be lost, with no rollout scored between."""

log = logging.getLogger(__name__)


@dataclass
class _Crew:
    name: str
    node: str
    allowance: ResourceBudget
    proxy: ProxyAddress
    """As its worker knows it."""
    actors: list[Actor[object]] = field(default_factory=list)
    worker: RolloutWorker = field(init=False)
    stack: ExitStack = field(default_factory=ExitStack)
    working: Any = None
    """The worker's call, which ends only by failing."""
    starting: Any = None
    """The worker's first check of its actors, which may have to install a harness. `None` once it has ended."""
    hired_at: float = field(default_factory=time.monotonic)

    def is_overdue(self) -> bool:
        if self.starting and ray.wait([self.starting], timeout=0)[0]:
            self.starting = None
        return self.starting is not None and time.monotonic() > self.hired_at + START_TIMEOUT_S


class RolloutWorkerPool:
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
        self._needs = capacity.needs
        self._devices = capacity.devices
        self._concurrency = capacity.concurrency
        self._nodes = capacity.nodes
        self._crews: list[_Crew] = []
        self._count = self._most_slots = 0
        self._losses: Counter[int] = Counter()
        """The slots that were lost, by the number of rollouts scored until then."""
        self._looked = -math.inf
        self._staffed_at = time.monotonic()
        stack.callback(self._close)

    def scale_up(self) -> list[Actor[object]]:
        """Start crews for the rollouts that have no place, where nodes have room. Return their actors."""
        left = self._concurrency - self._slots()
        if self._crews:
            self._staffed_at = time.monotonic()
        if not left or time.monotonic() < self._looked + LOOK_EVERY_S:
            return []
        self._looked, nodes = time.monotonic(), self._nodes.usable()
        if nodes:
            self._staffed_at = self._looked
        elif self._looked > self._staffed_at + START_TIMEOUT_S:
            raise ClawtreeError(f"no sandbox node started within {START_TIMEOUT_S} s; `ray status` shows why")
        rooms = {node: self._nodes.room(resources) for node, resources in nodes.items()}
        filled = self._concurrency / max(self._nodes.expected, sum(rooms.values()), self._concurrency)
        quotas = {node: min(math.ceil(room * filled), room) for node, room in rooms.items()}
        shares = share_out({node: quota - self._slots(node) for node, quota in quotas.items()}, left)
        hosts = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}
        if shares and len(hosts) > 1:
            log.info("Sandboxes run on %s", ", ".join(hosts.get(node, node) for node in shares))
        self._proxies.keep_only(hosts)
        if self._devices:
            self._devices.keep_only(hosts)
        known = len(self._crews)
        for node, share in shares.items():
            self._proxies.provide(node, quotas[node])
            workers = math.ceil(share / self._plan.settings.sandbox.slots)
            for index in range(workers):
                slots = len(range(index, share, workers))
                self._start(node, slots, nodes[node] * (slots / min(rooms[node], self._concurrency)))
        self._most_slots = max(self._most_slots, self._slots())
        return [actor for crew in self._crews[known:] for actor in crew.actors]

    def health_check(self, supervisor: Supervisor) -> None:
        """Replace the crews that are lost, and set new ones to work. Any other failure of a worker is raised."""
        working = [crew.working for crew in self._crews if crew.working]
        ended = ray.wait(working, num_returns=len(working), timeout=0)[0] if working else []
        for crew in [crew for crew in self._crews if crew.working in ended]:
            try:
                ray.get(crew.working)
            except RayError as error:
                if not isinstance(error, hosting.DEATHS) and not isinstance(hosting.own_error(error), Fault):
                    fetch(crew.working)
                self._write_off(crew, hosting.summarise(error), supervisor.status.scored)
        for crew in [crew for crew in self._crews if crew.is_overdue()]:
            self._write_off(crew, f"Its actors did not start within {START_TIMEOUT_S} s.", supervisor.status.scored)
        self.scale_up()
        self._proxies.look()
        for crew in self._crews:
            worker, proxy = crew.worker, self._proxies.of(crew.node)
            if proxy.replicas and proxy != crew.proxy:
                crew.proxy = proxy
                submit(worker.reroute, proxy.replicas)
            if crew.working is None:
                crew.starting = submit(worker.check)
                crew.working = submit(worker.work, self._buffer.remote, crew.allowance, crew.name)

    def _slots(self, node: str | None = None) -> int:
        return sum(crew.allowance.slots for crew in self._crews if node in (None, crew.node))

    def _close(self) -> None:
        for crew in self._crews:
            crew.stack.close()

    def _write_off(self, crew: _Crew, cause: str, scored: int) -> None:
        fetch(submit(self._buffer.remote.mark_dead, crew.name, cause))
        self._crews.remove(crew)
        crew.stack.close()
        if self._devices:
            self._devices.release(crew.name)
        # In the background, since replicas on a lost node keep it waiting.
        threading.Thread(target=lambda: asyncio.run(ProxyAdmin(crew.proxy, crew.name).release()), daemon=True).start()
        self._losses[scored] += crew.allowance.slots
        if self._losses[scored] >= MAX_LOSSES * self._most_slots:
            raise ClawtreeError(f"the rollout workers keep dying: {cause}")
        log.warning("A rollout worker was lost, and another takes its place. %s", cause)

    def _start(self, node: str, slots: int, budget: Resources) -> None:
        plan, settings, index, address = self._plan, self._plan.settings, self._count, self._proxies.of(node)
        crew = _Crew(str(index), node, ResourceBudget(slots, budget, self._needs), address)
        self._crews.append(crew)
        self._count += 1

        def start(kind: type[hosting.Host], build: Callable[[], T], restarts: bool) -> T:
            crew.actors.append(actor := Actor(kind, self._run, build, index=index, node=node, restarts=restarts))
            crew.stack.callback(actor.kill)
            return actor.remote

        proxy = ProxyAdmin(address, crew.name, PATIENCE_S)
        limits = Limits(settings.harness.max_turns, settings.harness.max_tokens, plan.folder.job == "collect")
        anchors = settings.algorithm.needs_anchors
        if self._devices:
            profile = cast(AgentProfile, plan.harnesses[GUI])
            timeouts = settings.harness.timeout_s, self._proxies.reply_timeout_s
            own = GuiPlan(settings.gui, profile, limits, *timeouts, plan.replays, anchors, plan.skills)
            pools = self._devices.pools(node, crew.name)
            crew.worker = start(
                hosting.RolloutWorker, partial(DeviceRolloutWorker, own, pools, proxy, plan.scoring), False
            )
            return
        sandboxes = partial(builders.sandboxes, settings.sandbox, slots, private_paths(settings))
        sandbox = start(hosting.Sandbox, sandboxes, True)
        crew.stack.callback(hosting.close_quietly, sandbox.close)
        model = ModelLimits(plan.context, settings.sampling.max_tokens, self._proxies.reply_timeout_s)
        runner = partial(HarnessRunner, plan.programs, settings.harness, model, sandbox, proxy)
        harness = start(hosting.Harness, runner, True)
        limits = replace(limits, nominal_reply_tokens=model.nominal_reply_tokens)
        parts = settings.rollouts, limits, sandbox, harness, proxy, plan.scoring
        worker = partial(SandboxRolloutWorker, *parts, replay=plan.replays, anchors=anchors)
        crew.worker = start(hosting.RolloutWorker, worker, False)
