"""An engine that takes turns with the learner on the same GPUs, and sleeps through each step."""

import asyncio
import time

from clawtree.actors.engine.protocol import Engine
from clawtree.actors.engine.wrapper import EngineWrapper
from clawtree.core.errors import Fault
from clawtree.core.sampling import Sample, SampleRequest


class ColocatedEngine(EngineWrapper):
    """A wrapper that gives each request a deadline which leaves out the time asleep, however long a step takes."""

    def __init__(self, engine: Engine, reply_timeout_s: float) -> None:
        super().__init__(engine)
        self._reply_timeout_s = reply_timeout_s
        self._slept_s = 0.0
        self._asleep_since: float | None = None

    async def sample(self, request: SampleRequest) -> Sample:
        sampling = asyncio.ensure_future(self._engine.sample(request))
        deadline = self._awake_s() + self._reply_timeout_s
        try:
            while not sampling.done():
                left_s = deadline - self._awake_s()
                if left_s <= 0:
                    raise Fault("engine", f"no reply within proxy.reply_timeout_s={self._reply_timeout_s}")
                await asyncio.wait([sampling], timeout=max(left_s, 0.1))
            return sampling.result()
        finally:
            sampling.cancel()

    async def sleep(self) -> None:
        self._asleep_since = self._asleep_since or time.monotonic()
        await self._engine.sleep()

    async def resume(self, version: int) -> None:
        await self._engine.resume(version)
        if self._asleep_since:
            self._slept_s += time.monotonic() - self._asleep_since
            self._asleep_since = None

    def _awake_s(self) -> float:
        """Return the time on a clock that stands still while the engine sleeps."""
        return (self._asleep_since or time.monotonic()) - self._slept_s
