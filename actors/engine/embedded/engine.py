"""The embedded engine: a batcher on its own thread, behind an asynchronous interface."""

import asyncio
import logging
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

import torch
from torch import nn
from transformers import PreTrainedModel

from clawtree.actors.engine.embedded.batcher import Batcher
from clawtree.actors.engine.embedded.constraint import Constraints
from clawtree.actors.engine.embedded.hybrid_batcher import HybridBatcher, state_bytes
from clawtree.actors.engine.embedded.kernels.split_linear import split_linear_layers
from clawtree.actors.engine.embedded.plain_batcher import PlainBatcher, UncachedBatcher
from clawtree.actors.engine.protocol import Engine
from clawtree.actors.engine.settings import CPU_CACHE_GB, EngineSettings
from clawtree.actors.engine.weights import Bucket, checksum, load_bucket, raw_bytes
from clawtree.core.errors import EngineNotReady, Fault
from clawtree.core.sampling import Sample, SampleRequest
from clawtree.trainer.model.allocator import keep_freed_memory
from clawtree.trainer.model.image_features import ImageFeatures
from clawtree.trainer.model.loading import load_model, text_config
from clawtree.trainer.model.packing import choose_attention, decodes_with_cache
from clawtree.trainer.model.spare_cores import SpareCores

T = TypeVar("T")
log = logging.getLogger(__name__)


class EmbeddedEngine(Engine):
    """An engine that runs the transformers model in this process.

    Only the engine's thread touches the model, and it runs queued commands between two steps of the batcher. An engine
    that is `trained` may have replaced a lost one, so it samples nothing before its first weight sync.
    """

    def __init__(
        self,
        model: str | Path,
        settings: EngineSettings,
        dtype: str = "float32",
        device: str = "cpu",
        threads: int | None = None,
        trained: bool = False,
        colocated: bool = False,
    ) -> None:
        self._device = device
        # A colocated engine may be replacing a lost one in the middle of a step.
        loaded = load_model(model, dtype, "cpu" if colocated else device)
        features = ImageFeatures(model, dtype, device)
        settings = settings.with_cache(settings.cache_gb or CPU_CACHE_GB)
        self.batcher = _batcher_for(loaded)(loaded, settings, features)
        if device == "cpu":
            keep_freed_memory()
            split_linear_layers(loaded)
            if threads:
                SpareCores(threads).lend_to(loaded)
        log.debug("Loaded %s in %s, for %s with a %s", model, dtype, device, type(self.batcher).__name__)
        self._constraints = Constraints(Path(model), text_config(loaded).vocab_size)
        self._commands: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._paused = False
        self._syncing = False
        self._wants_weights = trained
        self._thread = threading.Thread(target=self._work, args=(threads,), name="engine", daemon=True)
        self._thread.start()

    async def sample(self, request: SampleRequest) -> Sample:
        if self._wants_weights:
            raise EngineNotReady("engine", "it is waiting for its weights")
        vocabulary = text_config(self.batcher.model).vocab_size
        if not request.prompt or request.max_tokens < 1 or max(request.prompt) >= vocabulary:
            raise Fault("engine", "a request needs a prompt within the model's vocabulary, and room for a token")
        constraint = None
        if request.grammar:
            constraint = await asyncio.to_thread(self._constraints.start, request.grammar)
        future: Future[Sample] = Future()
        self._commands.put(lambda: self.batcher.add(request, future, constraint))
        return await asyncio.wrap_future(future)

    async def pulse(self) -> None:
        """Return once the engine's thread is between two steps."""
        await self._run_on_thread(lambda: None)

    async def wants_weights(self) -> bool:
        return self._wants_weights

    async def discard(self) -> None:
        self._wants_weights = True

    async def sleep(self) -> None:
        def sleep() -> None:
            self._pause_on("cpu")
            torch.cuda.empty_cache()

        await self._run_on_thread(sleep)

    async def begin_sync(self, version: int, adapter_config: str | None) -> None:
        await self._run_on_thread(lambda: self._pause_on(self._device))
        self._syncing = True

    async def load(self, bucket: Bucket) -> None:
        self._require_sync()
        await self._run_on_thread(lambda: load_bucket(self.batcher.model, bucket))

    async def checksums(self) -> dict[str, int]:
        self._require_sync()
        parameters = self.batcher.model.named_parameters()
        return await self._run_on_thread(lambda: {name: checksum(raw_bytes(tensor)) for name, tensor in parameters})

    async def resume(self, version: int) -> None:
        def resume() -> None:
            self.batcher.version = version
            self._paused = False
            self._syncing = False
            self._wants_weights = False

        self._require_sync()
        await self._run_on_thread(resume)

    async def close(self) -> None:
        self._commands.put(None)
        await asyncio.to_thread(self._thread.join)

    def _pause_on(self, device: str) -> None:
        """Hold all requests, drop their keys and values, and move the weights to a device."""
        log.debug("Pausing, with the weights on %s", device)
        self._paused = True
        self.batcher.forget()
        nn.Module.to(self.batcher.model, device)

    def _require_sync(self) -> None:
        if self._wants_weights and not self._syncing:
            raise EngineNotReady("engine", "it was replaced during the weight sync")

    async def _run_on_thread(self, action: Callable[[], T]) -> T:
        """Run an action on the engine's thread, between two steps, and return its result."""
        future: Future[T] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(action())
                except Exception as error:
                    future.set_exception(error)

        self._commands.put(run)
        return await asyncio.wrap_future(future)

    def _work(self, threads: int | None) -> None:
        if threads:
            torch.set_num_threads(threads)
        while True:
            while self._paused or self.batcher.idle or not self._commands.empty():
                command = self._commands.get()
                if command is None:
                    return
                command()
            try:
                self.batcher.step()
            except Exception as error:
                log.debug("A step failed", exc_info=True)
                self.batcher.fail(Fault("engine", f"{type(error).__name__}: {error}"))


def _batcher_for(model: PreTrainedModel) -> type[Batcher]:
    """Return the fastest batcher that computes what the learner does."""
    if choose_attention(model) is None:
        return HybridBatcher if state_bytes(model) else Batcher
    if decodes_with_cache(model):
        return PlainBatcher
    log.warning("This model computes something else with a KV cache, so it is sampled without one, which is slow")
    return UncachedBatcher
