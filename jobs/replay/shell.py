"""A shell in a rollout's sandbox, as that was before one of its turns. It needs no model and no Ray.

The harness replays the earlier calls through a proxy in this process, and is ended when it asks for the next.
"""

import asyncio
import logging
import secrets
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import uvicorn

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.resuming.call_files import Piece, Record
from clawtree.actors.harness.catalogue import load_harness
from clawtree.actors.harness.runner import HarnessRunner, ModelLimits
from clawtree.actors.rollout.resuming import SavedAttempt
from clawtree.actors.rollout.sandbox_rollout import SandboxRolloutWorker
from clawtree.actors.rollout.saving import CallSaver
from clawtree.actors.sandbox.selection import choose_kind, open_sandboxes
from clawtree.bench.dynamic.timeline import Timeline
from clawtree.bench.tasks.task import Task
from clawtree.core.errors import ClawtreeError
from clawtree.core.records.rollout import Rollout
from clawtree.core.sandboxing import Exit
from clawtree.jobs.plan.plan import ASSUMED_CONTEXT
from clawtree.jobs.plan.private_paths import private_paths
from clawtree.jobs.plan.scoring import plan_scoring
from clawtree.jobs.replay.origin import Origin
from clawtree.jobs.replay.terminal import open_shell
from clawtree.proxy.chat import ChatReply, ChatRequest, ContextOverflow, Pending, estimate_tokens
from clawtree.proxy.server.admin import ProxyAddress, ProxyAdmin
from clawtree.proxy.server.admin_routes import AdminRoutes
from clawtree.proxy.server.app import ProxyApp
from clawtree.proxy.sessions.call_tree import CallTree
from clawtree.proxy.sessions.registry import Sessions
from clawtree.proxy.sessions.session import Capture, Limits

log = logging.getLogger(__name__)


async def run_shell(origin: Origin, judge_key: str) -> int:
    """Rebuild the sandbox, connect the terminal to a shell in it, and return that shell's exit code."""
    settings = origin.settings
    sandbox = replace(settings.sandbox, name=await choose_kind(settings.sandbox, origin.task.needs))
    name, program = load_harness(settings.harness.name[0])
    scoring = await plan_scoring(settings, judge_key)
    timeout_s = settings.proxy.reply_timeout_s
    model = ModelLimits(settings.context or ASSUMED_CONTEXT, settings.sampling.max_tokens, timeout_s)
    backend = _NoModel(origin, model.context)
    limits = Limits(turns=len(origin.calls) + 1)
    log.info("Replaying %d calls, up to turn %d", len(origin.calls), origin.turn)

    sandboxes = await open_sandboxes(sandbox, [origin.run_dir, *private_paths(settings)])
    try:
        async with _local_proxy(Sessions(backend, timeout_s), settings.proxy.max_body_mb) as proxy:
            harness = HarnessRunner({name: program}, settings.harness, model, sandboxes, proxy)
            worker = _ShellWorker(backend.asked, settings.rollouts, limits, sandboxes, harness, proxy, scoring)
            worker.saver = CallSaver(proxy, _OneRecord(origin.record(slot="")))
            assignment = Assignment(origin.task.task, name, "eval", 0, 0, version=0, seed=0, resumes=("",))
            rollout = await worker.run(assignment)
    except _ShellClosed as closed:
        return closed.code
    finally:
        await sandboxes.close()
    raise ClawtreeError(
        f"the replay ended ({rollout.fault or rollout.end}) before turn {origin.turn}: {rollout.detail}"
    )


class _ShellClosed(Exception):
    """Ends the rollout, once the person has left its shell."""

    def __init__(self, code: int) -> None:
        self.code = code


class _ShellWorker(SandboxRolloutWorker):
    """A worker that opens a shell where the replay ends: at the first call that needs a model, or before the score."""

    def __init__(self, asked: asyncio.Event, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._asked = asked

    async def _check_task(self, assignment: Assignment) -> bool:
        return True

    async def _run_agent(
        self, rollout: Rollout, assignment: Assignment, sandbox_id: str, timeline: Timeline, saved: SavedAttempt | None
    ) -> tuple[Exit, Capture]:
        async def interrupt_when_asked() -> None:
            await self._asked.wait()
            await self._sandboxes.interrupt(sandbox_id)

        interrupting = asyncio.create_task(interrupt_when_asked())
        try:
            outcome = await super()._run_agent(rollout, assignment, sandbox_id, timeline, saved)
        finally:
            interrupting.cancel()
        if self._asked.is_set() or not assignment.task.steps:
            assert saved is not None
            await self._open(rollout, assignment.task, sandbox_id, is_short=rollout.replayed < len(saved.recorded))
        return outcome

    async def _score(self, rollout: Rollout, task: Task, sandbox_id: str) -> None:
        await self._open(rollout, task, sandbox_id, is_short=False)

    async def _open(self, rollout: Rollout, task: Task, sandbox_id: str, is_short: bool) -> None:
        if is_short:
            cause = rollout.mismatch or "the harness ended"
            log.warning(
                "The replay stopped after %d calls, so the sandbox is as it was then: %s", rollout.replayed, cause
            )
        log.info("Opening a shell in the sandbox. `exit` ends it, and nothing is kept")
        raise _ShellClosed(await open_shell(self._sandboxes, sandbox_id, task))


@dataclass
class _NoModel:
    """The back end behind the replay. It answers nothing, and tells when it is `asked`."""

    origin: Origin
    context: int
    asked: asyncio.Event = field(default_factory=asyncio.Event)
    prompt_tokens: int = 0
    _overflowed_at: int | None = None

    def count_tokens(self, tree: CallTree, request: ChatRequest) -> int:
        return estimate_tokens(request)

    async def accept(self, tree: CallTree, request: ChatRequest, seed: int) -> Pending:
        """Refuse the request before a recorded summary as too long, since that is what made the harness compact."""
        index = len(tree.calls)
        coming = self.origin.calls[index : index + 1]
        if coming and coming[0].label == "summary" and self._overflowed_at != index:
            self._overflowed_at = index
            raise ContextOverflow(max(estimate_tokens(request), self.context), self.context - 1)
        return self

    async def reply(self) -> ChatReply:
        self.asked.set()
        return await asyncio.Future[ChatReply]()


@dataclass(frozen=True)
class _OneRecord:
    """A `PieceStore` that holds one record, and saves nothing."""

    record: Record

    async def save_pieces(self, pieces: Sequence[Piece]) -> None:
        """Do nothing: no call is sampled."""

    async def saved_calls(self, names: Sequence[str]) -> Record:
        return self.record


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the caller, which has a sandbox to remove."""
        yield


@asynccontextmanager
async def _local_proxy(sessions: Sessions, max_body_mb: int) -> AsyncIterator[ProxyAdmin]:
    """Serve the sessions on a loopback port, and yield their admin's client."""
    admin_key = secrets.token_hex(24)
    app = ProxyApp(sessions, AdminRoutes(sessions, admin_key), "replay", max_body_mb)
    server = _Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = ProxyAdmin(ProxyAddress([listener.getsockname()], "", admin_key))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield proxy
        finally:
            await proxy.disconnect()
            server.should_exit = True
            await serving
