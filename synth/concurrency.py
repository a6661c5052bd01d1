"""Working through items, several at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def run_concurrently(
    items: Iterable[T], work: Callable[[T], Awaitable[None]], concurrency: Callable[[], int]
) -> None:
    """Run `work` on each item, up to `concurrency()` at a time.

    That number may fall on the way. After an error no item is begun, but those under way end first, since their replies
    are being paid for.
    """
    waiting = iter(items)
    errors: list[Exception] = []

    async def worker(number: int) -> None:
        try:
            for item in waiting:
                await work(item)
                if errors or number >= concurrency():
                    return
        except Exception as error:
            errors.append(error)

    await asyncio.gather(*map(worker, range(concurrency())))
    if errors:
        raise errors[0]
