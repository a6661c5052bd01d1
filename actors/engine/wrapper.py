"""The base of the classes that add something to an engine of any kind."""

from __future__ import annotations

from typing import TYPE_CHECKING

from clawtree.actors.engine.protocol import Engine, Member, NcclEngine
from clawtree.core.errors import InputError
from clawtree.core.sampling import Sample, SampleRequest

if TYPE_CHECKING:
    from clawtree.actors.engine.weights import Bucket, Checksums, Manifest


class EngineWrapper(NcclEngine):
    """An engine that passes every call on to another. Each method is written out, so that mypy checks the calls."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def sample(self, request: SampleRequest) -> Sample:
        return await self._engine.sample(request)

    async def start(self) -> None:
        await self._engine.start()

    async def pulse(self) -> str | None:
        return await self._engine.pulse()

    async def close(self) -> None:
        await self._engine.close()

    async def begin_sync(self, version: int, adapter_config: str | None) -> None:
        await self._engine.begin_sync(version, adapter_config)

    async def load(self, part: Bucket | Manifest, /) -> None:
        if isinstance(part, dict):
            await self._engine.load(part)
        else:
            await self._nccl().load(part)

    async def checksums(self) -> Checksums:
        return await self._engine.checksums()

    async def resume(self, version: int) -> None:
        await self._engine.resume(version)

    async def sleep(self) -> None:
        await self._engine.sleep()

    async def wants_weights(self) -> bool:
        return await self._engine.wants_weights()

    async def discard(self) -> None:
        await self._engine.discard()

    async def nccl_versions(self) -> set[int]:
        return await self._nccl().nccl_versions()

    async def member(self) -> Member:
        return await self._nccl().member()

    async def join_group(self, unique_id: bytes, first_rank: int, size: int) -> None:
        await self._nccl().join_group(unique_id, first_rank, size)

    async def leave_group(self) -> None:
        await self._nccl().leave_group()

    async def begin_broadcast(self) -> None:
        await self._nccl().begin_broadcast()

    async def abandon(self) -> None:
        await self._nccl().abandon()

    def _nccl(self) -> NcclEngine:
        if not isinstance(self._engine, NcclEngine):
            raise InputError(f"{type(self._engine).__name__} takes no weights over NCCL; set engine.transfer=ray")
        return self._engine
