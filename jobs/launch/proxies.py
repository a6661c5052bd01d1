"""Where a run's proxy replicas are, as they come and go.

Each sandbox node has replicas of its own, so a model call leaves its node only as tokens, and a lost node takes no
other's rollouts with it. With `proxy.replicas`, and for agents outside, there is one set for all.
"""

import logging
import math
import time
from collections.abc import Collection
from contextlib import ExitStack

import ray

from clawtree.core.errors import ClawtreeError
from clawtree.jobs.reporting.terminal import progress
from clawtree.jobs.supervision.supervisor import Supervisor
from clawtree.proxy.server import deployment
from clawtree.proxy.server.admin import ProxyAddress, Replica
from clawtree.proxy.server.deployment import ProxyConfig

ROLLOUTS_PER_REPLICA = 1000
START_TIMEOUT_S = 1800
POLL_S = 1.0
_SHARED = ""
"""The key that stands in a node's place for the one set of replicas that all nodes share."""

log = logging.getLogger(__name__)


class Proxies:
    """The proxy's Ray Serve applications, one for each node, and the addresses of their live replicas."""

    def __init__(
        self, run: str, config: ProxyConfig, concurrency: int, supervisor: Supervisor, stack: ExitStack
    ) -> None:
        self.reply_timeout_s = config.settings.reply_timeout_s
        self._run = run
        self._config = config
        self._supervisor = supervisor
        self._applications: dict[str, str] = {}
        """The name of each node's application."""
        self._starting: dict[str, tuple[int, float]] = {}
        """The number of replicas that each starting application should reach, and its deadline."""
        self._live: dict[str, list[Replica]] = {}
        self._polled_at = -math.inf
        deployment.start_serve()
        stack.callback(self._withdraw, self._applications)
        if config.settings.replicas or config.public:
            self._deploy(_SHARED, config.settings.replicas or 1, concurrency)

    def provide(self, node: str, rollouts: int) -> None:
        """Start replicas for a node's rollouts, unless it has some or shares them."""
        if self._applications.keys().isdisjoint([node, _SHARED]):
            self._deploy(node, math.ceil(rollouts / ROLLOUTS_PER_REPLICA), rollouts)

    def keep_only(self, nodes: Collection[str]) -> None:
        """Remove the applications of any but these live nodes."""
        self._withdraw(self._applications.keys() - {*nodes, _SHARED})

    def of(self, node: str) -> ProxyAddress:
        """Return the proxy's address for a node, with the replicas that ran at the last refresh."""
        name = self._name(_SHARED if _SHARED in self._applications else node)
        return ProxyAddress(self._live.get(name, []), self._config.prefix(name), self._config.admin_key)

    def address(self) -> ProxyAddress:
        """Return the address for clients on this machine, once it answers."""
        here = ray.get_runtime_context().get_node_id()
        self.provide(here, 1)
        self.wait_until_up()
        return self.of(here)

    def public_replica(self) -> Replica | None:
        """Return the one replica of a public proxy, unless it is being replaced."""
        self.refresh()
        return next(iter(self.of(_SHARED).replicas), None)

    def wait_until_up(self) -> None:
        with progress("starting the proxy"):
            while self._starting:
                self._supervisor.pause()
                self.refresh()

    def refresh(self) -> None:
        """Ask Serve which replicas run, and raise if an application is past its deadline."""
        now = time.monotonic()
        if not self._starting and now < self._polled_at + POLL_S:
            return
        self._polled_at = now
        self._live = deployment.live_replicas(list(self._starting), self._live)
        for name, (count, deadline) in list(self._starting.items()):
            if len(self._live.get(name, [])) == count:
                log.debug("The proxy application %s is up", name)
                del self._starting[name]
            elif now > deadline:
                raise ClawtreeError(f"the proxy did not start within {START_TIMEOUT_S} s; see Ray's dashboard")

    def _deploy(self, node: str, replicas: int, rollouts: int) -> None:
        name = self._name(node)
        log.debug("Deploying the proxy application %s, with %d replicas", name, replicas)
        self._applications[node] = name
        self._starting[name] = (replicas, time.monotonic() + START_TIMEOUT_S)
        deployment.deploy(name, self._config, replicas, math.ceil(rollouts / replicas), node or None)

    def _name(self, node: str) -> str:
        return f"{self._run}-{node[:8]}" if node else self._run

    def _withdraw(self, nodes: Collection[str]) -> None:
        for node in list(nodes):
            name = self._applications.pop(node)
            log.debug("Removing the proxy application %s", name)
            self._starting.pop(name, None)
            deployment.delete(name)
