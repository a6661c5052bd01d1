"""One network namespace on the router: its device, and the tasks that carry its traffic."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from contextlib import suppress

MAX_FLOWS = 512
"""The most connections, UDP exchanges and look-ups that one container has open at once."""


class Member:
    """A container's device, with a task for each of its flows to the outside."""

    def __init__(self, device: int) -> None:
        self.device = device
        self._flows: dict[asyncio.Task[None], Callable[[], object]] = {}

    @property
    def is_full(self) -> bool:
        return len(self._flows) >= MAX_FLOWS

    def send(self, packet: bytes | bytearray) -> None:
        with suppress(OSError):  # A network may lose a packet.
            os.write(self.device, packet)

    def carry(self, flow: Coroutine[None, None, None], is_permitted: Callable[[], object]) -> asyncio.Task[None]:
        """Run a flow until it ends, or until `cut` finds that it is no longer permitted."""
        task = asyncio.create_task(flow)
        self._flows[task] = is_permitted
        task.add_done_callback(self._flows.pop)
        return task

    async def cut(self) -> None:
        """End the flows that the policy no longer permits."""
        ended = [task for task, is_permitted in self._flows.items() if not is_permitted()]
        for task in ended:
            task.cancel()
        await asyncio.gather(*ended, return_exceptions=True)
