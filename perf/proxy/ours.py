"""Clawtree's own path, on Ray: relay, Serve replica, engine actor, rollout worker and buffer."""

import asyncio
import secrets
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.buffer.resuming.call_files import CallFiles, Header
from clawtree.actors.engine.metered import MeteredEngine
from clawtree.actors.rollout.resuming import SavedAttempt
from clawtree.actors.rollout.saving import AttemptFile, CallSaver, FollowedSession
from clawtree.actors.runtime import hosting
from clawtree.actors.runtime.channel_calls import over_channel
from clawtree.actors.sandbox.relay import Relay
from clawtree.api import load_settings, read_rollouts
from clawtree.core.errors import ClawtreeError
from clawtree.core.records.outline import outline_of
from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.rollout_log import pack_rollout
from clawtree.jobs.launch.run_actors import start_run_actors
from clawtree.jobs.plan.plan import prepare
from clawtree.proxy.server.admin import Lease, ProxyAddress, ProxyAdmin
from clawtree.proxy.sessions.session import Limits
from perf.proxy.mock_engines import TokenEngine
from perf.proxy.workload import MODEL, TURNS, Script

CONTEXT = 32_768
"""A context length beyond the model's own. Only the model's tokenizer is used."""
_TITLES = {
    "relay": "ray::Sandbox",
    "replica": "ray::ServeReplica",
    "engine_hop": "ray::Engine",
    "worker": "ray::RolloutWorker",
    "buffer": "ray::Buffer",
}


class Relays:
    """A sandbox actor's share of a call: each rollout has a listener, and a relay from it."""

    def __init__(self) -> None:
        self._open: dict[str, AsyncExitStack] = {}

    async def open(self, lease: Lease) -> int:
        listener = socket.create_server(("127.0.0.1", 0))
        stack = AsyncExitStack()
        self._open[lease.key] = stack
        await stack.enter_async_context(Relay(listener, lease.replica, 64))
        return listener.getsockname()[1]

    async def close(self, lease: Lease) -> None:
        await self._open.pop(lease.key).aclose()


class Recorder:
    """A rollout worker's share: it opens a rollout in the proxy, saves its calls as they come, and has it stored."""

    def __init__(self, proxy: ProxyAddress, buffer: RolloutBuffer) -> None:
        self._admin = ProxyAdmin(proxy)
        self._buffer = over_channel(buffer, "buffer")
        self._saver = CallSaver(self._admin, self._buffer)
        self._saving: asyncio.Task[None] | None = None

    async def open(self, seed: int) -> Lease:
        self._saving = self._saving or asyncio.create_task(self._saver.run())
        lease = await self._admin.open(seed, Limits(TURNS), saves=True)
        file = AttemptFile(secrets.token_hex(8), Header(slot=str(seed)), recorded=[])
        self._saver.files.add(file)
        self._saver.sessions[lease] = FollowedSession(file, earlier=0, take_digest=None)
        return lease

    async def finish(self, lease: Lease) -> None:
        rollout = Rollout(id=secrets.token_hex(8), task="", harness="", score=1.0)
        file = self._saver.sessions[lease].file
        rollout.calls = (await SavedAttempt(rollout, [], file, self._saver, self._admin).close(lease)).calls
        await self._saver.finish(file, is_cut=False)
        await self._buffer.store(outline_of(rollout), await asyncio.to_thread(pack_rollout, rollout))


class ClawtreeGateway:
    """Clawtree as a `Gateway`."""

    def __init__(self, relays: Relays, recorder: Recorder, raise_if_stopping: Callable[[], None]) -> None:
        self.raise_if_stopping = raise_if_stopping
        self._relays = relays
        self._recorder = recorder
        self._leases: dict[int, Lease] = {}
        started = psutil.Process().children(recursive=True)
        self.processes: dict[str, psutil.Process] = {}
        for part, title in _TITLES.items():
            (self.processes[part],) = (process for process in started if "".join(process.cmdline()).startswith(title))
        self.daemons = [process for process in started if process not in self.processes.values()]

    async def open(self, number: int) -> tuple[str, str]:
        lease = await self._recorder.open(number)
        self._leases[number] = lease
        return f"http://127.0.0.1:{await self._relays.open(lease)}{lease.prefix}/v1/chat/completions", lease.key

    async def finish(self, number: int) -> None:
        await self._relays.close(self._leases[number])
        await self._recorder.finish(self._leases.pop(number))


@contextmanager
def running_clawtree(scripts: list[Script]) -> Iterator[ClawtreeGateway]:
    """Run Clawtree's path. Play each script once: at the end, the log on disk is checked against them."""
    with tempfile.TemporaryDirectory() as folder:
        settings = load_settings(None, [f"model={MODEL}", f"run.dir={folder}/run"])
        with prepare("serve", settings) as plan, start_run_actors(replace(plan, context=CONTEXT)) as run_actors:
            engine = hosting.Actor(hosting.Engine, "perf", partial(MeteredEngine, partial(TokenEngine, scripts)))
            relays = hosting.Actor(hosting.Sandbox, "perf", Relays)
            buffer = run_actors.start_buffer()
            proxy = run_actors.start_proxy([engine.remote]).address()
            recorder = hosting.Actor(hosting.RolloutWorker, "perf", partial(Recorder, proxy, buffer.remote))
            run_actors.wait_until_ready()
            for actor in (engine, relays, recorder):
                run_actors.supervisor.get(actor.ready(), f"starting the {actor.boundary}")
            yield ClawtreeGateway(relays.remote, recorder.remote, run_actors.supervisor.raise_if_stopping)
        _require_exact(f"{folder}/run", scripts)


def _require_exact(run_dir: str, scripts: Sequence[Script]) -> None:
    stored = [rollout.tokens(TURNS - 1).tobytes() for rollout in read_rollouts(run_dir)]
    if sorted(stored) != sorted(script.tokens.tobytes() for script in scripts):
        raise ClawtreeError("the rollouts on disk do not have the scripts' tokens")
    call_files = CallFiles(Path(run_dir))
    if not call_files.read(call_files.names()):
        raise ClawtreeError("no call of a running rollout was saved, so the cost of that is missing")
