"""Where a run's proxy replicas are, as they come and go.

Each sandbox node has replicas of its own, so a model call leaves its node only as tokens, and a lost node takes no
other's rollouts with it. With `proxy.replicas`, and in `clawtree serve`, there is one set for all.
"""

import math
import time
from collections.abc import Collection
from contextlib import ExitStack

import ray

from clawtree.core.errors import ClawtreeError
from clawtree.jobs.supervision.supervisor import Supervisor
from clawtree.proxy.server import deployment
from clawtree.proxy.server.admin import ProxyAddress, Replica
from clawtree.proxy.server.deployment import ProxyConfig

ROLLOUTS_PER_REPLICA = 1000
START_TIMEOUT_S = 1800
LOOK_EVERY_S = 1.0
_ALL = ""


class Proxies:
    def __init__(
        self, run: str, config: ProxyConfig, concurrency: int, supervisor: Supervisor, stack: ExitStack
    ) -> None:
        self.reply_timeout_s = config.settings.reply_timeout_s
        self._run = run
        self._blueprint = config
        self._monitor = supervisor
        self._applications: dict[str, str] = {}
        """By node."""
        self._starting: dict[str, tuple[int, float]] = {}
        """By application, its replicas and their deadline."""
        self._live: dict[str, list[Replica]] = {}
        self._looked = -math.inf
        deployment.start_serve()
        stack.callback(self._withdraw, self._applications)
        if replicas := config.settings.replicas or int(bool(config.public)):
            self._deploy(_ALL, replicas, concurrency)

    def provide(self, node: str, rollouts: int) -> None:
        if self._applications.keys().isdisjoint([node, _ALL]):
            self._deploy(node, math.ceil(rollouts / ROLLOUTS_PER_REPLICA), rollouts)

    def keep_only(self, nodes: Collection[str]) -> None:
        self._withdraw(self._applications.keys() - {*nodes, _ALL})

    def of(self, node: str) -> ProxyAddress:
        """With the replicas that ran at the last look."""
        name = self._name(_ALL if _ALL in self._applications else node)
        return ProxyAddress(self._live.get(name, []), self._blueprint.prefix(name), self._blueprint.admin_key)

    def address(self) -> ProxyAddress:
        """For clients on this machine, once it answers."""
        self.provide(here := ray.get_runtime_context().get_node_id(), 1)
        self.wait_until_up()
        return self.of(here)

    def wait_until_up(self) -> None:
        while self._starting:
            self._monitor.pause()
            self.look()

    def look(self) -> None:
        now = time.monotonic()
        if not self._starting and now < self._looked + LOOK_EVERY_S:
            return
        self._looked, self._live = now, deployment.live_replicas(list(self._starting), self._live)
        for name, (count, deadline) in list(self._starting.items()):
            if len(self._live.get(name, [])) == count:
                del self._starting[name]
            elif now > deadline:
                raise ClawtreeError(f"the proxy did not start within {START_TIMEOUT_S} s; see Ray's dashboard")

    def _deploy(self, node: str, replicas: int, rollouts: int) -> None:
        name = self._applications[node] = self._name(node)
        self._starting[name] = replicas, time.monotonic() + START_TIMEOUT_S
        deployment.deploy(name, self._blueprint, replicas, math.ceil(rollouts / replicas), node or None)

    def _name(self, node: str) -> str:
        return f"{self._run}-{node[:8]}" if node else self._run

    def _withdraw(self, nodes: Collection[str]) -> None:
        for name in map(self._applications.pop, list(nodes)):
            self._starting.pop(name, None)
            deployment.delete(name)
