"""The worker's part in going on from a record: which tasks may, and what each session of an attempt replays."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TypeVar

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.resuming.call_files import Header, Record
from clawtree.actors.rollout.saving import AttemptFile, CallSaver, FollowedSession
from clawtree.actors.rollout.settings import RolloutSettings
from clawtree.bench.tasks.task import Task
from clawtree.core.errors import Fault
from clawtree.core.records.rollout import Rollout
from clawtree.proxy.server.admin import Lease, ProxyAdmin
from clawtree.proxy.sessions.saved_calls import PackedCall
from clawtree.proxy.sessions.session import Capture

T = TypeVar("T")
TakeDigest = Callable[[], Awaitable[str]]


def may_replay(task: Task, settings: RolloutSettings, network_allowed: bool | None) -> bool:
    """Return whether a task's recorded commands may be run again.

    By default they may unless the agent has a network, through which a command can do what must not be done twice.
    Side services are safe: they belong to the sandbox, and start afresh with it.
    """
    if settings.resume != "auto":
        return settings.resume == "on"
    phases = [task.phase, *(step.phase for step in task.steps)]
    asks = task.environment.network or task.environment.wants_network or any(phase.network for phase in phases)
    return not (network_allowed and asks)


@dataclass(frozen=True)
class SavedAttempt:
    """One attempt whose calls are saved, and which first replays the `recorded` ones of the attempt before it."""

    rollout: Rollout
    recorded: list[PackedCall]
    file: AttemptFile
    saver: CallSaver
    proxy: ProxyAdmin

    async def run(self, lease: Lease, agent: Callable[[], Awaitable[T]], take_digest: TakeDigest | None) -> T:
        """Run the agent of a session that has just been opened. The session gets what is left of the record."""
        rollout = self.rollout
        earlier = len(rollout.calls)
        self.saver.sessions[lease] = FollowedSession(self.file, earlier, take_digest)
        left = self.recorded[earlier:] if rollout.replayed == earlier else []
        if not left:
            return await agent()
        await self.proxy.replay(lease, [call.data for call in left])
        running = asyncio.ensure_future(agent())
        checking = asyncio.create_task(self._send_digests(lease, take_digest))
        try:
            await asyncio.wait([running, checking], return_when=asyncio.FIRST_COMPLETED)
            if checking.done():
                await checking
            return await running
        finally:
            running.cancel()
            checking.cancel()
            await asyncio.gather(running, checking, return_exceptions=True)

    async def close(self, lease: Lease) -> Capture:
        """End a session, and take the calls that no poll has brought."""
        session = self.saver.sessions.pop(lease)
        capture = await self.proxy.close(lease, session.next_call)
        assert capture.progress is not None
        session.take(capture.progress)
        self.rollout.replayed += capture.replayed
        self.rollout.mismatch = self.rollout.mismatch or capture.mismatch
        return capture

    async def _send_digests(self, lease: Lease, take_digest: TakeDigest | None) -> None:
        """Give the session a digest of the workspace whenever it asks for one, until its replay is over."""
        digest = None
        while (is_wanted := await self.proxy.exchange_digest(lease, digest)) is not False:
            digest = None
            if is_wanted:
                digest = await take_digest() if take_digest else ""


@asynccontextmanager
async def saved_attempt(
    saver: CallSaver, proxy: ProxyAdmin, assignment: Assignment, rollout: Rollout
) -> AsyncIterator[SavedAttempt]:
    """Fetch the record that an assignment goes on from, and save the attempt's calls for as long as it runs."""
    record = await saver.store.saved_calls(assignment.resumes) if assignment.resumes else None
    record = record or Record(Header(assignment.slot, hint=rollout.hint, hint_source=rollout.hint_source), [])
    rollout.fork_of = record.header.fork_of
    rollout.hint = record.header.hint
    rollout.hint_source = record.header.hint_source
    file = AttemptFile(assignment.ticket, record.header, record.calls)
    saver.files.add(file)
    is_cut = False
    try:
        yield SavedAttempt(rollout, record.calls, file, saver, proxy)
    except Fault:
        is_cut = True
        raise
    finally:
        if rollout.replayed < len(record.calls) and not (rollout.mismatch or is_cut):
            rollout.mismatch = f"call {rollout.replayed + 1}: the agent ended without making it"
        await saver.finish(file, is_cut)
