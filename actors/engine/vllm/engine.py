"""An engine that owns a vLLM server, and starts another when that one dies."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.engine.vllm import launch, wire
from clawtree.actors.engine.vllm.launch import MODEL_NAME, Duty
from clawtree.actors.engine.vllm.server import VllmServer
from clawtree.actors.engine.vllm.staging import Checksums, Staging, proven
from clawtree.actors.engine.weights import Bucket
from clawtree.actors.models import Compute, expert_count
from clawtree.actors.sandbox import scratch
from clawtree.core.errors import ClawtreeError, EngineLost, EngineNotReady, Fault, WeightPushError
from clawtree.core.sampling import Sample, SampleRequest

MAX_LOSSES = 3
"""Of servers, with no reply between."""
CONTROL_TIMEOUT_S = 900


@dataclass
class _Life:
    """What is known of one server."""

    server: VllmServer
    starting: asyncio.Task[None]
    version: int | None
    sent: Checksums = field(default_factory=dict)
    staging: Staging | None = None
    adapter_config: str | None = None
    adapters: Counter[int] = field(default_factory=Counter)
    """The requests in flight on each version that is loaded."""


class VllmEngine:
    """A push is staged while sampling goes on. Full weights then need a short pause, and an adapter needs none."""

    def __init__(self, model: Path, settings: EngineSettings, compute: Compute, duty: Duty) -> None:
        launch.require_vllm(settings)
        self._launcher = lambda folder, socket: (
            launch.command(model, socket, settings, compute, duty),
            launch.environment(folder, settings, compute),
        )
        self._duty = duty
        self._experts = expert_count(model)
        self._folder = scratch.private_folder()
        self._life: _Life | None = None
        self._losses = 0
        self._replacing = asyncio.Lock()

    async def start(self) -> None:
        await asyncio.shield((await self._current()).starting)

    async def wants_weights(self) -> bool:
        with suppress(EngineNotReady):
            return (await self._running()).version is None
        return False

    async def sample(self, request: SampleRequest) -> Sample:
        life = await self._running()
        if (version := life.version) is None:
            raise EngineNotReady("engine", "it is waiting for its weights")
        adapted = self._duty.adapter_rank is not None
        life.adapters[version] += adapted
        try:
            answer = await life.server.post(
                wire.ROUTE, wire.request_body(request, _name(version) if adapted else MODEL_NAME)
            )
        except EngineLost:
            if not await life.server.healthy():  # It may take long to exit, or never do.
                await life.server.close()
            raise
        finally:
            life.adapters[version] -= adapted
        self._losses = 0
        return wire.sample_from(answer, request, None if self._duty.trained and not adapted else version, self._experts)

    async def begin_push(self, version: int, adapter_config: str | None) -> None:
        life = await self._running()
        scratch.remove(self._folder / _name(version))
        life.staging, life.adapter_config = Staging(self._folder / _name(version)), adapter_config

    async def load(self, bucket: Bucket) -> None:
        async with self._pushing() as (life, staging):
            await asyncio.to_thread(staging.hold if life.adapter_config else staging.write, bucket)

    async def checksums(self) -> Checksums:
        async with self._pushing() as (life, staging):
            digests = "clawtree_adapter_digests" if life.adapter_config else "clawtree_digests"
            before = await life.server.on_workers(digests)
            if life.adapter_config:
                await asyncio.to_thread(staging.write_adapter, life.adapter_config)
                await self._load_adapter(life.server, staging.folder)
            else:
                await life.server.post("/pause", mode="keep", clear_cache="true")
                await self._reload(life.server, staging.folder)
            result = proven(staging.checksums, life.sent, await life.server.on_workers(digests), before)
            life.sent = staging.checksums
            return result

    async def resume(self, version: int) -> None:
        async with self._pushing() as (life, staging):
            if not life.adapter_config:
                await life.server.post("/update_weight_version", {"new_version": str(version)})
                await life.server.post("/resume")
                await asyncio.to_thread(scratch.remove, staging.folder)
            life.version, life.staging = version, None
            if life.adapter_config:
                for idle in [old for old, requests in life.adapters.items() if not requests and old != version]:
                    del life.adapters[idle]
                    await life.server.post("/v1/unload_lora_adapter", {"lora_name": _name(idle)})
                    scratch.remove(self._folder / _name(idle))
                life.adapters[version] += 0

    async def discard(self) -> None:
        """End a server whose weights were not checked. A new one takes its place."""
        life = await self._running()
        if life.version is not None:
            await life.server.close()

    async def close(self) -> None:
        self._losses = MAX_LOSSES
        if self._life:
            self._life.starting.cancel()
            await self._life.server.close()
        scratch.remove(self._folder)

    async def _load_adapter(self, server: VllmServer, folder: Path) -> None:
        await server.post("/v1/load_lora_adapter", {"lora_name": folder.name, "lora_path": str(folder)})
        for worker in await server.on_workers("clawtree_unused_adapter_layers"):
            if unused := worker["unused"]:
                raise WeightPushError(f"vLLM has no place for {len(unused)} adapted layers, such as {unused[0]}")

    async def _reload(self, server: VllmServer, folder: Path) -> None:
        for worker in await server.on_workers("clawtree_load", str(folder)):
            if missed := worker["missed"]:
                raise WeightPushError(
                    f"vLLM found no pushed value for {len(missed)} of its weights, such as {missed[0]}"
                )
        await server.on_workers("clawtree_repack")

    @asynccontextmanager
    async def _pushing(self) -> AsyncIterator[tuple[_Life, Staging]]:
        """A server that a push fails on is ended, so that it never samples from old or mixed weights."""
        life = await self._running()
        if life.staging is None:
            raise EngineLost("engine", "its server was replaced during the push")
        try:
            async with asyncio.timeout(CONTROL_TIMEOUT_S):
                yield life, life.staging
        except TimeoutError:
            await life.server.close()
            raise EngineLost("engine", f"vLLM did not answer within {CONTROL_TIMEOUT_S} s") from None
        except Fault as fault:
            refused = life.version is None and await life.server.healthy()
            await life.server.close()
            if refused:  # Another server would fare no better.
                raise WeightPushError(f"vLLM did not take its first weights: {fault.detail}") from None
            raise EngineLost("engine", fault.detail) from None

    async def _running(self) -> _Life:
        life = await self._current()
        if not life.starting.done():
            raise EngineNotReady("engine", "vLLM is starting")
        life.starting.result()
        return life

    async def _current(self) -> _Life:
        async with self._replacing:
            if (old := self._life) and (old.server.alive or not old.starting.done() or old.starting.exception()):
                return old
            if old:
                self._losses += 1
                if self._losses >= MAX_LOSSES:
                    raise ClawtreeError(f"vLLM keeps dying: {old.server.last_words()}")
                await old.server.close()
                for staged in list(self._folder.iterdir()):
                    scratch.remove(staged)
            server = VllmServer(self._launcher)
            self._life = _Life(server, asyncio.create_task(server.wait_until_up()), None if self._duty.trained else 0)
            return self._life


def _name(version: int) -> str:
    """A reused name would find the old adapter's prefix cache."""
    return f"{MODEL_NAME}-{version}"
