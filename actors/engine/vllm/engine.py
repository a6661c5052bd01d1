"""An engine on a vLLM server. When that is lost, it starts another, or waits for an attached one to return."""

import asyncio
import logging
import secrets
from base64 import b64encode
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from clawtree.actors.engine.embedded.constraint import Constraints, with_replayed_masks
from clawtree.actors.engine.protocol import Address, EngineRole, Member, NcclEngine
from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.engine.vllm import launch, wire
from clawtree.actors.engine.vllm.attached import AttachedServer
from clawtree.actors.engine.vllm.client import VllmClient
from clawtree.actors.engine.vllm.server import VllmServer
from clawtree.actors.engine.vllm.verification import verified_checksums
from clawtree.actors.engine.vllm.weight_loaders import AdapterLoader, FileLoader, NcclLoader, WeightLoader
from clawtree.actors.engine.weights import Bucket, Checksums, Manifest
from clawtree.actors.model_files.local import Compute, expert_count
from clawtree.actors.runtime import temp_folders
from clawtree.core.errors import ClawtreeError, EngineLost, EngineNotReady, Fault, WeightSyncError
from clawtree.core.records.image_layout import image_layout
from clawtree.core.sampling import Sample, SampleRequest

MAX_LOSSES = 3
"""The number of servers that may die with no reply between, before the run stops."""
CONTROL_TIMEOUT_S = 900
ATTACHED_SILENCE_S = 60

log = logging.getLogger(__name__)


@dataclass
class _ServerState:
    """What is known of one server."""

    server: VllmClient
    starting: asyncio.Task[None]
    version: int | None
    """The policy version that it samples from, or `None` while it waits for its first weights."""
    sent: Checksums = field(default_factory=dict)
    """The checksums of the last weight sync."""
    loader: WeightLoader | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    adapters: Counter[int] = field(default_factory=Counter)
    """The requests in flight on each version that is loaded."""
    asleep: bool = False

    @property
    def active_loader(self) -> WeightLoader:
        if self.loader is None:
            raise EngineNotReady("engine", "its server was replaced during the weight sync")
        return self.loader


class VllmEngine(NcclEngine):
    """An engine that samples through one vLLM server at a time.

    The server is started on first use, and replaced when it dies. In training, a new server samples nothing until it
    has had a weight sync. With full weights, a request in flight computes its context again after a sync, and goes on
    at the new version. With LoRA, it ends on the adapter that it began with.
    """

    def __init__(
        self, model: Path, settings: EngineSettings, compute: Compute, role: EngineRole, address: Address | None = None
    ) -> None:
        launch.require_vllm(settings)
        self._model = model
        self._settings = settings
        self._compute = compute
        self._address = address
        self._role = role
        self._experts = expert_count(model)
        self._layout = image_layout(model)
        self._constraints = Constraints(model)
        self._folder = temp_folders.private_folder()
        self._state: _ServerState | None = None
        self._losses = 0
        self._replacing = asyncio.Lock()
        self._may_launch = role.colocation is None
        """False during a colocated learner's step, whose memory a new server would take."""

    async def start(self) -> None:
        self._may_launch = True
        await self._wait_until_up()

    async def sleep(self) -> None:
        """Put vLLM to sleep at level 1, which keeps the weights in host memory for the next sync's check."""
        async with self._replacing:
            self._may_launch = False
        await self._wait_until_up()
        async with self._controlling() as state:
            await state.server.post("/sleep", level="1", mode="keep")
            state.asleep = True

    async def pulse(self) -> str | None:
        """Return once vLLM's engine core has answered, which `/health` does not show.

        An attached server cannot be killed, so one that is silent is given up, and waited for like a lost one.
        """
        state = self._state
        if state is None or not state.server.alive or (self._address and not state.starting.done()):
            return None
        await asyncio.wait([state.starting])
        with suppress(Fault):
            if self._address:
                try:
                    async with asyncio.timeout(ATTACHED_SILENCE_S):
                        await state.server.get("/health")
                except TimeoutError:
                    await state.server.close()
                    return f"its vLLM has not answered for {ATTACHED_SILENCE_S} s, so its requests move or wait"
            await state.server.get("/is_sleeping")
        return None

    async def wants_weights(self) -> bool:
        if not self._may_launch and not (self._state and self._state.server.alive):
            return True
        with suppress(EngineNotReady):
            state = await self._running()
            return state.version is None
        return False

    async def sample(self, request: SampleRequest) -> Sample:
        """Sample a reply. vLLM does not report a grammar's masks, so they are computed again here."""
        if not request.grammar:
            return await self._generate(request)
        constraint = await asyncio.to_thread(self._constraints.start, request.grammar)
        if constraint.error:
            return Sample.refusal(constraint.error)
        sample = await self._generate(request)
        if sample.grammar_error:
            return sample
        return await asyncio.to_thread(with_replayed_masks, sample, constraint)

    async def _generate(self, request: SampleRequest) -> Sample:
        state = await self._running()
        version = state.version
        if version is None:
            raise EngineNotReady("engine", "it is waiting for its weights")
        adapted = self._role.adapter_rank is not None
        if adapted:
            state.adapters[version] += 1
        try:
            model_name = self._staged_name(version) if adapted else state.server.model_name
            body = wire.request_body(request, model_name)
            if request.media and self._layout:
                body |= await asyncio.to_thread(wire.image_fields, request, self._layout)
            answer = await state.server.post(wire.ROUTE, body)
            # Full weights may change in the middle of a reply, so there vLLM reports each token's version.
            reply_version = None if self._role.trained and not adapted else version
            sample = wire.sample_from(answer, request, reply_version, self._experts)
        except Fault as fault:
            forgot = isinstance(fault, wire.WeightsGone) or (adapted and not await self._has_adapter(state, version))
            # A dying server may take long to exit, or never do.
            if forgot or (isinstance(fault, EngineLost) and not await state.server.healthy()):
                log.debug("Giving up the vLLM server %s after a failed request: %s", state.id, fault.detail)
                await state.server.close()
                raise EngineLost("engine", fault.detail) from None
            if request.grammar and wire.blames_grammar(fault):
                return Sample.refusal(fault.detail)
            raise
        finally:
            if adapted:
                state.adapters[version] -= 1
        self._losses = 0
        return sample

    async def begin_sync(self, version: int, adapter_config: str | None) -> None:
        async with self._controlling() as state:
            if state.asleep:  # Requests stay held until the KV cache wakes too.
                await state.server.post("/wake_up", tags="weights")
        folder = self._folder / self._staged_name(version)
        temp_folders.remove(folder)
        if adapter_config:
            state.loader = AdapterLoader(state.server, folder, adapter_config)
        else:
            state.loader = FileLoader(state.server, folder)
        log.debug("Staging policy version %d in %s", version, folder)

    async def begin_broadcast(self) -> None:
        async with self._controlling() as state:
            log.debug("Pausing the vLLM server %s for a broadcast", state.id)
            loader = NcclLoader(state.server)
            state.loader = loader
            await loader.open()

    async def load(self, part: Bucket | Manifest) -> None:
        async with self._controlling() as state:
            await state.active_loader.load(part)

    async def checksums(self) -> Checksums:
        async with self._controlling() as state:
            before, after = await state.active_loader.apply()
            arrived = state.active_loader.arrived
            sent_before = state.sent
            state.sent = arrived
            loaded_itself = self._address or not (
                self._role.adapter_rank or launch.starts_random(self._model, self._role)
            )
            if loaded_itself and not sent_before:  # It may hold these very weights already.
                return arrived
            return verified_checksums(arrived, sent_before, after, before)

    async def resume(self, version: int) -> None:
        async with self._controlling() as state:
            adapted = isinstance(state.active_loader, AdapterLoader)
            if not adapted:
                await state.server.post("/update_weight_version", {"new_version": str(version)})
            if state.asleep:
                await state.server.post("/wake_up")
                state.asleep = False
                self._may_launch = True
            if not adapted:
                await state.server.post("/resume")
            state.version = version
            state.loader = None
            if adapted:
                unused = [old for old, requests in state.adapters.items() if not requests and old != version]
                await self._unload(state, unused)
                state.adapters.setdefault(version, 0)

    async def nccl_versions(self) -> set[int]:
        state = await self._running()
        return {worker["version"] for worker in await state.server.on_workers("clawtree_nccl")}

    async def member(self) -> Member:
        async with self._controlling() as state:
            answer = await state.server.get("/get_world_size")
            return Member(state.id, answer["world_size"])

    async def leave_group(self) -> None:
        async with self._controlling() as state:
            await state.server.post("/shutdown_weight_transfer_engine")

    async def join_group(self, unique_id: bytes, first_rank: int, size: int) -> None:
        """Join an NCCL group. Tensors then come one by one, since vLLM's packed layout differs by version."""
        log.debug("Joining an NCCL group of %d, from rank %d", size, first_rank)
        group = {"nccl_unique_id_b64": b64encode(unique_id).decode(), "rank_offset": first_rank, "world_size": size}
        async with self._controlling() as state:
            await state.server.post("/init_weight_transfer_engine", {"init_info": group | {"packed": False}})

    async def discard(self) -> None:
        """End a server whose weights were not checked. A new one takes its place."""
        state = await self._running()
        if state.version is not None:
            await self.abandon()

    async def abandon(self) -> None:
        state = await self._running()
        log.debug("Abandoning the vLLM server %s", state.id)
        await state.server.close()

    async def close(self) -> None:
        self._losses = MAX_LOSSES
        if state := self._state:
            state.starting.cancel()
            if self._address and self._role.adapter_rank:
                with suppress(Fault):
                    await self._unload(state, list(state.adapters))
            await state.server.close()
        temp_folders.remove(self._folder)

    def _staged_name(self, version: int) -> str:
        """Return the name of a version's folder and adapter. A reused name would find an old prefix cache."""
        assert self._state is not None
        return f"{self._state.id}-{version}"

    async def _has_adapter(self, state: _ServerState, version: int) -> bool:
        with suppress(Fault):
            models = await state.server.get("/v1/models")
            return any(each["id"] == self._staged_name(version) for each in models["data"])
        return False

    async def _unload(self, state: _ServerState, versions: list[int]) -> None:
        for version in versions:
            del state.adapters[version]
            await state.server.post("/v1/unload_lora_adapter", {"lora_name": self._staged_name(version)})
            temp_folders.remove(self._folder / self._staged_name(version))

    def _new_server(self) -> VllmClient:
        if self._address:
            again = self._state is not None
            return AttachedServer(self._address, self._model, self._compute, self._role, self._folder, again=again)
        return VllmServer(self._model, self._settings, self._compute, self._role)

    async def _wait_until_up(self) -> None:
        state = await self._current()
        await asyncio.shield(state.starting)

    @asynccontextmanager
    async def _controlling(self) -> AsyncIterator[_ServerState]:
        """Yield the server for control calls. It is ended if one fails, so it never samples from mixed weights."""
        state = await self._running()
        try:
            async with asyncio.timeout(CONTROL_TIMEOUT_S):
                yield state
        except EngineNotReady:
            raise
        except TimeoutError:
            await state.server.close()
            raise EngineLost("engine", f"vLLM did not answer within {CONTROL_TIMEOUT_S} s") from None
        except Fault as fault:
            log.debug("Ending the vLLM server %s after a failed control call: %s", state.id, fault.detail)
            refused = state.version is None and await state.server.healthy()
            await state.server.close()
            if refused:  # Another server would fare no better.
                raise WeightSyncError(f"vLLM did not take its first weights: {fault.detail}") from None
            raise EngineLost("engine", fault.detail) from None

    async def _running(self) -> _ServerState:
        """Return the server that is up, or raise `EngineNotReady` while one starts."""
        state = await self._current()
        if not state.starting.done():
            raise EngineNotReady("engine", "vLLM is starting")
        state.starting.result()
        return state

    async def _current(self) -> _ServerState:
        """Return the present server, after starting a new one if there is none or it has died."""
        async with self._replacing:
            old = self._state
            if old and (old.server.alive or not old.starting.done() or old.starting.exception()):
                return old
            if not self._may_launch:
                raise EngineNotReady("engine", "the learner has its GPU")
            if old:
                self._losses += 1
                log.debug(
                    "Replacing the vLLM server %s, loss %d: %s", old.id, self._losses, old.server.failure_reason()
                )
                if self._losses >= MAX_LOSSES:
                    raise ClawtreeError(f"vLLM keeps dying: {old.server.failure_reason()}")
                await old.server.close()
                for staged in list(self._folder.iterdir()):
                    temp_folders.remove(staged)
            server = self._new_server()
            starting = asyncio.create_task(server.wait_until_up())
            self._state = _ServerState(server, starting, version=None if self._role.trained else 0)
            return self._state
