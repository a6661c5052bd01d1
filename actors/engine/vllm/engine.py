"""An engine on a vLLM server. When that is lost, it starts another, or waits for an attached one to return."""

import asyncio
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
from clawtree.actors.engine.vllm.verification import proven
from clawtree.actors.engine.vllm.weight_loaders import AdapterIntake, FileIntake, NcclIntake, WeightLoader
from clawtree.actors.engine.weights import Bucket, Checksums, Manifest
from clawtree.actors.model_files.local import Compute, expert_count
from clawtree.actors.runtime import temp_folders
from clawtree.core.errors import ClawtreeError, EngineLost, EngineNotReady, Fault, WeightPushError
from clawtree.core.sampling import Sample, SampleRequest
from clawtree.core.vision import image_layout

MAX_LOSSES = 3
"""Of servers, with no reply between."""
CONTROL_TIMEOUT_S = 900
ATTACHED_SILENCE_S = 60


@dataclass
class _Life:
    """What is known of one server."""

    server: VllmClient
    starting: asyncio.Task[None]
    version: int | None
    sent: Checksums = field(default_factory=dict)
    intake: WeightLoader | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    adapters: Counter[int] = field(default_factory=Counter)
    """The requests in flight on each version that is loaded."""
    asleep: bool = False

    @property
    def pushing(self) -> WeightLoader:
        if self.intake is None:
            raise EngineNotReady("engine", "its server was replaced during the push")
        return self.intake


class VllmEngine(NcclEngine):
    def __init__(
        self, model: Path, settings: EngineSettings, compute: Compute, role: EngineRole, address: Address | None = None
    ) -> None:
        launch.require_vllm(settings)
        self._model = model
        self._settings = settings
        self._compute = compute
        self._address = address
        self._duty = role
        self._experts = expert_count(model)
        self._layout = image_layout(model)
        self._constraints = Constraints(model)
        self._folder = temp_folders.private_folder()
        self._life: _Life | None = None
        self._losses = 0
        self._replacing = asyncio.Lock()
        self._may_launch = role.colocation is None
        """A server that started during a colocated learner's step would take that one's memory."""

    async def start(self) -> None:
        self._may_launch = True
        await asyncio.shield((await self._current()).starting)

    async def sleep(self) -> None:
        """Level 1 moves the weights to the host's memory, so the next push is checked against them as usual."""
        async with self._replacing:
            self._may_launch = False
        await asyncio.shield((await self._current()).starting)
        async with self._controlling() as life:
            await life.server.post("/sleep", level="1", mode="keep")
            life.asleep = True

    async def pulse(self) -> str | None:
        """Return once vLLM's engine core has answered, which `/health` does not show.

        An attached server cannot be killed, so one that is silent is given up, and waited for like a lost one.
        """
        life = self._life
        if life is None or not life.server.alive or (self._address and not life.starting.done()):
            return None
        await asyncio.wait([life.starting])
        with suppress(Fault):
            if self._address:
                try:
                    async with asyncio.timeout(ATTACHED_SILENCE_S):
                        await life.server.get("/health")
                except TimeoutError:
                    await life.server.close()
                    return f"its vLLM has not answered for {ATTACHED_SILENCE_S} s, so its requests move or wait"
            await life.server.get("/is_sleeping")
        return None

    async def wants_weights(self) -> bool:
        if not self._may_launch and not (self._life and self._life.server.alive):
            return True
        with suppress(EngineNotReady):
            return (await self._running()).version is None
        return False

    async def sample(self, request: SampleRequest) -> Sample:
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
        life = await self._running()
        if (version := life.version) is None:
            raise EngineNotReady("engine", "it is waiting for its weights")
        adapted = self._duty.adapter_rank is not None
        life.adapters[version] += adapted
        try:
            body = wire.request_body(request, self._name(version) if adapted else life.server.model_name)
            if request.media and self._layout:
                body |= await asyncio.to_thread(wire.image_fields, request, self._layout)
            answer = await life.server.post(wire.ROUTE, body)
            fixed = None if self._duty.trained and not adapted else version
            sample = wire.sample_from(answer, request, fixed, self._experts)
        except Fault as fault:
            forgot = isinstance(fault, wire.WeightsGone) or (adapted and not await self._has_adapter(life, version))
            # A dying server may take long to exit, or never do.
            if forgot or (isinstance(fault, EngineLost) and not await life.server.healthy()):
                await life.server.close()
                raise EngineLost("engine", fault.detail) from None
            if request.grammar and wire.blames_grammar(fault):
                return Sample.refusal(fault.detail)
            raise
        finally:
            life.adapters[version] -= adapted
        self._losses = 0
        return sample

    async def begin_push(self, version: int, adapter_config: str | None) -> None:
        async with self._controlling() as life:
            if life.asleep:  # Requests stay held until the KV cache wakes too.
                await life.server.post("/wake_up", tags="weights")
        folder = self._folder / self._name(version)
        temp_folders.remove(folder)
        life.intake = (
            AdapterIntake(life.server, folder, adapter_config) if adapter_config else FileIntake(life.server, folder)
        )

    async def begin_broadcast(self) -> None:
        async with self._controlling() as life:
            life.intake = intake = NcclIntake(life.server)
            await intake.open()

    async def load(self, part: Bucket | Manifest) -> None:
        async with self._controlling() as life:
            await life.pushing.load(part)

    async def checksums(self) -> Checksums:
        async with self._controlling() as life:
            before, after = await life.pushing.apply()
            arrived, sent_before = life.pushing.arrived, life.sent
            life.sent = arrived
            loaded_itself = self._address or not (
                self._duty.adapter_rank or launch.starts_random(self._model, self._duty)
            )
            if loaded_itself and not sent_before:  # It may hold these very weights already.
                return arrived
            return proven(arrived, sent_before, after, before)

    async def resume(self, version: int) -> None:
        async with self._controlling() as life:
            adapted = isinstance(life.pushing, AdapterIntake)
            if not adapted:
                await life.server.post("/update_weight_version", {"new_version": str(version)})
            if life.asleep:
                await life.server.post("/wake_up")
                life.asleep = False
                self._may_launch = True
            if not adapted:
                await life.server.post("/resume")
            life.version, life.intake = version, None
            if adapted:
                await self._unload(life, [old for old, busy in life.adapters.items() if not busy and old != version])
                life.adapters[version] += 0

    async def nccl_versions(self) -> set[int]:
        return {worker["version"] for worker in await (await self._running()).server.on_workers("clawtree_nccl")}

    async def member(self) -> Member:
        async with self._controlling() as life:
            return Member(life.id, (await life.server.get("/get_world_size"))["world_size"])

    async def leave_group(self) -> None:
        async with self._controlling() as life:
            await life.server.post("/shutdown_weight_transfer_engine")

    async def join_group(self, unique_id: bytes, first_rank: int, size: int) -> None:
        """Tensors then come one by one: the packed layout differs between vLLM's versions."""
        group = {"nccl_unique_id_b64": b64encode(unique_id).decode(), "rank_offset": first_rank, "world_size": size}
        async with self._controlling() as life:
            await life.server.post("/init_weight_transfer_engine", {"init_info": group | {"packed": False}})

    async def discard(self) -> None:
        """End a server whose weights were not checked. A new one takes its place."""
        if (await self._running()).version is not None:
            await self.abandon()

    async def abandon(self) -> None:
        await (await self._running()).server.close()

    async def close(self) -> None:
        self._losses = MAX_LOSSES
        if life := self._life:
            life.starting.cancel()
            with suppress(Fault):
                await self._unload(life, list(life.adapters) if self._address and self._duty.adapter_rank else [])
            await life.server.close()
        temp_folders.remove(self._folder)

    def _name(self, version: int) -> str:
        """A reused name would find the old adapter's prefix cache."""
        assert self._life is not None
        return f"{self._life.id}-{version}"

    async def _has_adapter(self, life: _Life, version: int) -> bool:
        with suppress(Fault):
            return any(each["id"] == self._name(version) for each in (await life.server.get("/v1/models"))["data"])
        return False

    async def _unload(self, life: _Life, versions: list[int]) -> None:
        for version in versions:
            del life.adapters[version]
            await life.server.post("/v1/unload_lora_adapter", {"lora_name": self._name(version)})
            temp_folders.remove(self._folder / self._name(version))

    def _new_server(self) -> VllmClient:
        model, settings, compute, role = self._model, self._settings, self._compute, self._duty
        if self._address:
            return AttachedServer(self._address, model, compute, role, self._folder, again=self._life is not None)
        return VllmServer(
            lambda folder, socket: (
                launch.command(model, socket, settings, compute, role),
                launch.environment(folder, settings, compute, role),
            )
        )

    @asynccontextmanager
    async def _controlling(self) -> AsyncIterator[_Life]:
        """A server that a push fails on is ended, so that it never samples from old or mixed weights."""
        life = await self._running()
        try:
            async with asyncio.timeout(CONTROL_TIMEOUT_S):
                yield life
        except EngineNotReady:
            raise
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
            if not self._may_launch:
                raise EngineNotReady("engine", "the learner has its GPU")
            if old:
                self._losses += 1
                if self._losses >= MAX_LOSSES:
                    raise ClawtreeError(f"vLLM keeps dying: {old.server.last_words()}")
                await old.server.close()
                for staged in list(self._folder.iterdir()):
                    temp_folders.remove(staged)
            server = self._new_server()
            self._life = _Life(server, asyncio.create_task(server.wait_until_up()), None if self._duty.trained else 0)
            return self._life
