"""Long blocking work, such as a download, in a thread of its own, so that it takes none from running sandboxes."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


class Cancellation:
    """How the work in a thread learns that its caller has been cancelled."""

    def __init__(self) -> None:
        self.event = threading.Event()

    def checking(self, items: Iterable[T]) -> Iterator[T]:
        """Yield the items, until the caller is cancelled."""
        for item in items:
            if self.event.is_set():
                raise CancelledError
            yield item


async def in_own_thread(work: Callable[[Cancellation], T]) -> T:
    """Return what `work` does. A cancelled caller waits until it has stopped, so that its clean-up comes last."""
    cancellation = Cancellation()
    thread = ThreadPoolExecutor(1)
    result = asyncio.wrap_future(thread.submit(work, cancellation))
    thread.shutdown(wait=False)
    try:
        return await asyncio.shield(result)
    except asyncio.CancelledError:
        cancellation.event.set()
        await asyncio.gather(result, return_exceptions=True)
        raise
