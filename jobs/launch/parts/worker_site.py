"""The place of one rollout worker, with the actors that live and die with it."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Generic, TypeVar

from clawtree.actors.rollout.worker import PATIENCE_S
from clawtree.actors.runtime.hosting import Actor, Host
from clawtree.actors.runtime.in_process import LocalActor
from clawtree.jobs.plan.plan import Plan
from clawtree.proxy.server.admin import ProxyAddress, ProxyAdmin
from clawtree.proxy.sessions.session import Limits

T = TypeVar("T")
A = TypeVar("A", bound=Actor[Any] | LocalActor[Any])


class Site(Generic[A]):
    """The `WorkerSite` of one worker. `new_actor` takes a host, what builds its object, and whether it restarts."""

    def __init__(
        self,
        plan: Plan,
        name: str,
        node: str,
        slots: int,
        address: ProxyAddress,
        reply_timeout_s: float,
        new_actor: Callable[[type[Host], Callable[[], Any], bool], A],
    ) -> None:
        harness = plan.settings.harness
        self.name = name
        self.node = node
        self.slots = slots
        self.proxy = ProxyAdmin(address, name, PATIENCE_S)
        self.limits = Limits(harness.max_turns, harness.max_tokens, keep_requests=plan.job.collects)
        self.reply_timeout_s = reply_timeout_s
        self.stack = ExitStack()
        self.actors: list[A] = []
        self._new_actor = new_actor

    def start_actor(self, host: type[Host], build: Callable[[], T], *, restarts: bool = False) -> T:
        actor = self._new_actor(host, build, restarts)
        self.actors.append(actor)
        self.stack.callback(actor.kill)
        return actor.remote
