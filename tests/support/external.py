"""`harness=external` without Ray: the real buffer, proxy and client, with a scripted engine and no learner."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from types import SimpleNamespace

from clawtree.actors.buffer.schedule import Schedule
from clawtree.actors.rollout.external.buffer import ExternalBuffer
from clawtree.actors.rollout.external.named_groups import NamedGroupsBuffer
from clawtree.actors.rollout.external.routes import ExternalPlan, ExternalRoutes
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.task import About, Task
from clawtree.core.records.tokens import ints
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.proxy.outside.client import Client, RunEnded
from clawtree.proxy.server.admin_routes import AdminRoutes
from clawtree.proxy.server.app import ProxyApp
from clawtree.proxy.sessions.registry import Sessions
from clawtree.proxy.sessions.session import Limits
from clawtree.trainer.settings import AlgorithmSettings
from tests.support.clients import post
from tests.support.proxy import ADMIN_KEY, ScriptedEngine, running_app, scripted_backend


class Questions(list):
    needs = {}  # noqa: RUF012

    def __init__(self, count, prefix="q"):
        super().__init__(Task(f"{prefix}{n}", f"Say {n}.", "", {}, None, {"answer": n}) for n in range(count))

    def about(self, index):
        return About(self[index].id, "", "", "", self[index].prompt)


class VersionedEngine(ScriptedEngine):
    version = 0

    async def sample(self, request):
        sample = await super().sample(request)
        return replace(sample, versions=ints([self.version] * len(sample.tokens)))


@dataclass
class Trainer:
    """A run's port and buffer, with the steps that its driver would take."""

    url: str
    buffer: ExternalBuffer
    engine: VersionedEngine
    algorithm: AlgorithmSettings

    def client(self):
        return Client(self.url, ADMIN_KEY, patience_s=60)

    async def start(self, steps, step=0, position=None, reusable=()):
        algorithm = self.algorithm
        schedule = Schedule(algorithm.groups_per_step, algorithm.max_staleness, step, steps, position or DataPosition())
        self.engine.version = step
        count = 1 if isinstance(self.buffer, NamedGroupsBuffer) else 5
        await self.buffer.start_training(Questions(count), schedule, algorithm, reusable=list(reusable))

    async def step(self):
        """Take a batch as the learner would, which refuses tokens past the staleness bound."""
        batch = await asyncio.wait_for(self.buffer.take(), 60)
        versions = {v for group in batch.groups for each in group for v in each.sampled_versions}
        assert self.engine.version - self.algorithm.max_staleness <= min(versions)
        self.engine.version += 1
        await self.buffer.set_version(self.engine.version)
        return batch

    async def train(self, steps):
        """Run a whole training, and return its groups."""
        await self.start(steps)
        groups = [group for _ in range(steps) for group in (await self.step()).groups]
        await self.buffer.end()
        return groups


@asynccontextmanager
async def running_proxy_of(buffer, backend, port=0, **plan):
    defaults = ExternalPlan(Limits(3), None, Scoring(), isinstance(buffer, NamedGroupsBuffer), most_waiting=100)
    sessions = Sessions(backend, 60)
    routes = ExternalRoutes(replace(defaults, **plan), buffer, sessions)
    async with running_app(ProxyApp(sessions, AdminRoutes(sessions, ADMIN_KEY, routes), "scripted", 1), port) as port:
        yield f"http://127.0.0.1:{port}"


@asynccontextmanager
async def running_trainer(run_dir, renderer, *replies, named=None, algorithm=None, port=0, **plan):
    """Yield a `Trainer`. With `named`, the options of a `NamedGroupsBuffer`, the clients name their tasks."""
    kind = ExternalBuffer if named is None else NamedGroupsBuffer
    buffer = kind(run_dir, {"external": 1}, 0, 2, retry_wait_s=0, most_open=100, **named or {})
    engine = VersionedEngine(*replies or ["hi"])
    algorithm = AlgorithmSettings(**{"group_size": 2, "groups_per_step": 1, "max_staleness": 0} | (algorithm or {}))
    async with running_proxy_of(buffer, scripted_backend(renderer, engine), port, **plan) as url:
        try:
            yield Trainer(url, buffer, engine, algorithm)
        finally:
            await buffer.close()
            await buffer.end()


async def ask(rollout, text="hello"):
    """Make one model call as a rollout's agent, and raise as a vendor's client would."""
    body = {"messages": [{"role": "user", "content": text}]}
    status, answer = await post(SimpleNamespace(url=rollout.base_url), "/chat/completions", body, rollout.api_key)
    if status != 200:
        raise RuntimeError(answer)
    return json.loads(answer)["choices"][0]["message"]["content"]


async def attempt(client, task=None, reward=1):
    async with client.rollout(task) as rollout:
        await ask(rollout)
        rollout.reward = reward
    return rollout


async def work(client, tasks):
    """Attempt tasks one after another until the run ends, and return the ids whose rewards were acknowledged."""
    acknowledged = []
    with suppress(RunEnded):
        for number, task in enumerate(tasks):
            rollout = await attempt(client, task, number % 2)
            acknowledged.append(rollout.receipt["id"])
    return acknowledged


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.01)
