"""The embedded engine: a batcher on its own thread, behind an asynchronous interface."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

import torch

from clawtree.actors.engine.batcher import Batcher
from clawtree.actors.engine.plain_batcher import PlainBatcher
from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.engine.weights import Bucket, checksum, load_bucket, raw_bytes
from clawtree.core.errors import EngineNotReady, Fault
from clawtree.core.sampling import Sample, SampleRequest
from clawtree.trainer.features import ImageFeatures
from clawtree.trainer.model import choose_attention, load_model, text_config

T = TypeVar("T")


class EmbeddedEngine:
    """Only the engine's thread touches the model, and it runs orders between two steps of the batcher.

    One that is `trained` may have replaced a lost one, so it samples nothing before its first push.
    """

    def __init__(
        self,
        model: str | Path,
        settings: EngineSettings,
        dtype: str = "float32",
        device: str = "cpu",
        threads: int | None = None,
        trained: bool = False,
    ) -> None:
        loaded, features = load_model(model, dtype, device), ImageFeatures(model, dtype, device)
        self.batcher = (PlainBatcher if choose_attention(loaded) else Batcher)(loaded, settings, features)
        self._orders: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._paused = False
        self._wants_weights = trained
        self._thread = threading.Thread(target=self._work, args=(threads,), name="engine", daemon=True)
        self._thread.start()

    async def sample(self, request: SampleRequest) -> Sample:
        if self._wants_weights:
            raise EngineNotReady("engine", "it is waiting for its weights")
        vocabulary = text_config(self.batcher.model).vocab_size
        if not request.prompt or request.max_tokens < 1 or max(request.prompt) >= vocabulary:
            raise Fault("engine", "a request needs a prompt within the model's vocabulary, and room for a token")
        future: Future[Sample] = Future()
        self._orders.put(lambda: self.batcher.add(request, future))
        return await asyncio.wrap_future(future)

    async def start(self) -> None:
        """It was loaded when it was made."""

    async def wants_weights(self) -> bool:
        return self._wants_weights

    async def discard(self) -> None:
        self._wants_weights = True

    async def begin_push(self, version: int, adapter_config: str | None) -> None:
        def pause() -> None:
            self._paused = True
            self.batcher.forget()

        await self._order(pause)

    async def load(self, bucket: Bucket) -> None:
        self._require_push()
        await self._order(lambda: load_bucket(self.batcher.model, bucket))

    async def checksums(self) -> dict[str, int]:
        self._require_push()
        parameters = self.batcher.model.named_parameters()
        return await self._order(lambda: {name: checksum(raw_bytes(tensor)) for name, tensor in parameters})

    async def resume(self, version: int) -> None:
        def resume() -> None:
            self.batcher.version = version
            self._paused = self._wants_weights = False

        self._require_push()
        await self._order(resume)

    async def close(self) -> None:
        self._orders.put(None)
        await asyncio.to_thread(self._thread.join)

    def _require_push(self) -> None:
        if self._wants_weights and not self._paused:
            raise EngineNotReady("engine", "it was replaced during the push")

    async def _order(self, action: Callable[[], T]) -> T:
        future: Future[T] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(action())
                except Exception as error:
                    future.set_exception(error)

        self._orders.put(run)
        return await asyncio.wrap_future(future)

    def _work(self, threads: int | None) -> None:
        if threads:
            torch.set_num_threads(threads)
        while True:
            while self._paused or self.batcher.idle or not self._orders.empty():
                order = self._orders.get()
                if order is None:
                    return
                order()
            try:
                self.batcher.step()
            except Exception as error:
                self.batcher.fail(Fault("engine", f"{type(error).__name__}: {error}"))
