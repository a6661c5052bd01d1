"""A real buffer, worker, proxy and sandbox without Ray, whose one rollout is cut off in the middle."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from unittest.mock import AsyncMock

from starlette.requests import Request

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.buffer.resuming.call_files import CallFiles
from clawtree.actors.harness.catalogue import load_harness
from clawtree.actors.harness.needs import Resources
from clawtree.actors.harness.runner import HarnessRunner, ModelLimits
from clawtree.actors.harness.settings import HarnessSettings
from clawtree.actors.rollout.admission import ResourceBudget
from clawtree.actors.rollout.sandbox_rollout import SandboxRolloutWorker
from clawtree.actors.rollout.settings import RolloutSettings
from clawtree.bench.scoring.verifier import Scoring
from clawtree.core.storage.rollout_log import read_rollouts
from clawtree.proxy.sessions.session import Limits
from tests.support.proxy import ScriptedEngine, running_proxy, scripted_backend, text_of

NEED = Resources(1, 0.01)


class TurnEngine(ScriptedEngine):
    """Gives each turn its own reply, however often it is asked. It hangs the first time that a turn in `hangs_at`
    comes, and holds the turn `digested_at` until the worker has sent a digest of the workspace for it."""

    def __init__(self, replies, hangs_at=(), digested_at=None):
        super().__init__(lambda text: replies[self.turn_of(text) - 1])
        self.hangs_at = set(hangs_at)
        self.digested_at = digested_at
        self.hanging = asyncio.Event()
        self.digested = asyncio.Event()
        self.turns = []

    @staticmethod
    def turn_of(text):
        return text.count("<|im_start|>assistant")

    def watching(self, app):
        async def application(scope, receive, send):
            if scope.get("path") != "/admin/workspace":
                return await app(scope, receive, send)
            body = await Request(scope, receive).body()
            await app(scope, AsyncMock(return_value={"type": "http.request", "body": body}), send)
            if json.loads(body)["call"] + 1 == self.digested_at:
                self.digested.set()

        return application

    async def sample(self, request):
        turn = self.turn_of(text_of(request.prompt))
        if turn == self.digested_at:
            await self.digested.wait()
        if turn in self.hangs_at:
            self.hangs_at.remove(turn)
            self.hanging.set()
            await asyncio.Event().wait()
        self.turns.append(turn)
        return await super().sample(request)


@dataclass
class Run:
    """The evaluation of one task. Each `node` is a worker with a proxy replica of its own."""

    folder: object
    sandboxes: object
    renderer: object
    engine: TurnEngine
    tasks: object
    harness: HarnessSettings = field(default_factory=lambda: HarnessSettings(["shell"]))
    rollouts: RolloutSettings = field(default_factory=RolloutSettings)
    network: bool = False

    def launch(self):
        self.name, self.kind = load_harness(self.harness.name[0])
        self.buffer = RolloutBuffer(self.folder, {self.name: 1}, 0, retries=2, retry_wait_s=0)
        self.evaluating = asyncio.create_task(self.buffer.evaluate(self.tasks, 1, 0))

    @asynccontextmanager
    async def node(self, name):
        """Run a worker until the context ends. It then dies without a word to the buffer."""
        backend = scripted_backend(self.renderer, self.engine)
        async with running_proxy(backend, 3600, through=self.engine.watching) as proxy, AsyncExitStack() as stack:
            model = ModelLimits(200_000, 4000, 3600)
            runner = HarnessRunner({self.name: self.kind}, self.harness, model, self.sandboxes, proxy.admin)
            limits = Limits(self.harness.max_turns, self.harness.max_tokens)
            parts = self.rollouts, limits, self.sandboxes, runner, proxy.admin, Scoring(timeout_s=60)
            self.worker = SandboxRolloutWorker(*parts, network=self.network)
            budget = ResourceBudget(1, NEED, {self.name: NEED})
            self.working = asyncio.create_task(self.worker.work(self.buffer, budget, name))
            stack.push_async_callback(asyncio.wait, [self.working])
            stack.callback(self.working.cancel)
            yield

    async def until(self, awaitable):
        """Await something, but fail at once if the worker does."""
        waiting = asyncio.ensure_future(awaitable)
        await asyncio.wait([waiting, self.working], timeout=240, return_when=asyncio.FIRST_COMPLETED)
        assert waiting.done(), self.working.exception() if self.working.done() else "it did not come"
        return waiting.result()

    async def until_hanging(self):
        """Wait until the engine hangs, and the worker has saved the calls before that."""
        await self.until(self.engine.hanging.wait())
        self.engine.hanging.clear()
        await self.worker.saver.save()

    async def lose_node(self, name="first"):
        async with self.node(name):
            await self.until_hanging()
        await self.buffer.mark_dead(name, "its node is lost")

    async def finish(self):
        """Have a new node finish the evaluation, and return the scored rollout."""
        async with self.node("last"):
            return await self.scored()

    async def scored(self):
        await self.until(self.evaluating)
        await self.buffer.close()
        assert CallFiles(self.folder).names() == []
        *_, rollout = read_rollouts(self.folder)
        assert rollout.fault is None, rollout.detail
        return rollout
