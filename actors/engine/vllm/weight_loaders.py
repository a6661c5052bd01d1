"""The three ways in which a weight sync enters vLLM: as files, over NCCL, or as a LoRA adapter."""

import asyncio
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from safetensors.torch import save_file

from clawtree.actors.engine.vllm.client import VllmClient
from clawtree.actors.engine.weights import Bucket, Checksums, Manifest, checksum, tensor_from
from clawtree.actors.runtime import temp_folders
from clawtree.core.errors import WeightSyncError

Digests = list[Checksums]
"""The digests of each worker's own tensors."""


class WeightLoader(ABC):
    """One weight sync into one server. `arrived` collects the checksums of what it has received."""

    def __init__(self, server: VllmClient) -> None:
        self._server = server
        self.arrived: Checksums = {}

    @abstractmethod
    async def load(self, part: Any) -> None: ...

    @abstractmethod
    async def apply(self) -> tuple[Digests, Digests]:
        """Put the weights to use, and return the workers' digests from before and from after."""


class _FullWeights(WeightLoader):
    """A loader that replaces all weights during a pause, which the engine ends."""

    async def _pause(self) -> None:
        self._before = await self._server.on_workers("clawtree_digests")
        await self._server.post("/pause", mode="keep", clear_cache="true")
        await self._server.on_workers("clawtree_watch")

    async def _finish(self) -> tuple[list[Checksums], Digests]:
        """Return the digests of what each worker was given, and of what it holds."""
        workers = await self._server.on_workers("clawtree_watched")
        for worker in workers:
            if missed := worker["missed"]:
                raise WeightSyncError(f"vLLM found no new value for {len(missed)} of its weights, such as {missed[0]}")
        await self._server.on_workers("clawtree_repack")
        return [worker["given"] for worker in workers], await self._server.on_workers("clawtree_digests")


class FileLoader(_FullWeights):
    """A loader that stages files on the engine's node while sampling goes on, and pauses only to reload them."""

    def __init__(self, server: VllmClient, folder: Path) -> None:
        super().__init__(server)
        self._folder = folder

    async def load(self, part: Bucket) -> None:
        file = self._folder / f"model-{len(self.arrived):06d}.safetensors"
        self.arrived |= await asyncio.to_thread(_save, part, file)

    async def apply(self) -> tuple[Digests, Digests]:
        await self._pause()
        await self._server.on_workers("clawtree_load", str(self._folder))
        await asyncio.to_thread(temp_folders.remove, self._folder)
        _, after = await self._finish()
        return self._before, after


class NcclLoader(_FullWeights):
    """A loader on vLLM's weight-transfer API. `load` returns once the learner has broadcast the listed tensors."""

    async def open(self) -> None:
        """Pause the server, and begin the update. Call this before the first `load`."""
        await self._pause()
        await self._server.post("/start_weight_update")

    async def load(self, part: Manifest) -> None:
        names, dtypes, shapes = zip(*part, strict=True)
        await self._server.post(
            "/update_weights", {"update_info": {"names": names, "dtype_names": dtypes, "shapes": shapes}}
        )

    async def apply(self) -> tuple[Digests, Digests]:
        await self._server.post("/finish_weight_update", {})
        given, after = await self._finish()
        first, *others = given
        self.arrived = {name: value for name, value in first.items() if all(o.get(name) == value for o in others)}
        return self._before, after


class AdapterLoader(WeightLoader):
    """A loader that adds a LoRA adapter beside the older ones, under its folder's name, with no pause."""

    def __init__(self, server: VllmClient, folder: Path, config: str) -> None:
        super().__init__(server)
        self._folder = folder
        self._config = config
        self._held: Bucket = {}

    async def load(self, part: Bucket) -> None:
        self._held |= part

    async def apply(self) -> tuple[Digests, Digests]:
        server = self._server
        folder = self._folder
        self.arrived = await asyncio.to_thread(_save, self._held, folder / "adapter_model.safetensors")
        (folder / "adapter_config.json").write_text(self._config)
        before = await server.on_workers("clawtree_adapter_digests")
        await server.post("/v1/load_lora_adapter", {"lora_name": folder.name, "lora_path": str(folder)})
        for worker in await server.on_workers("clawtree_unused_adapter_layers"):
            if unused := worker["unused"]:
                raise WeightSyncError(f"vLLM has no place for {len(unused)} adapted layers, such as {unused[0]}")
        return before, await server.on_workers("clawtree_adapter_digests")


def _save(bucket: Bucket, file: Path) -> Checksums:
    file.parent.mkdir(exist_ok=True)
    save_file({name: tensor_from(data) for name, data in bucket.items()}, file)
    return {name: checksum(data) for name, data in bucket.items()}
