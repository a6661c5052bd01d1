"""Working through items, several at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def in_lanes(items: Iterable[T], work: Callable[[T], Awaitable[None]], lanes: Callable[[], int]) -> None:
    """After an error no item is begun, but those under way end first: their replies are being paid for.

    The number of lanes may fall on the way.
    """
    waiting = iter(items)
    errors: list[Exception] = []

    async def lane(number: int) -> None:
        try:
            for item in waiting:
                await work(item)
                if errors or number >= lanes():
                    return
        except Exception as error:
            errors.append(error)

    await asyncio.gather(*map(lane, range(lanes())))
    if errors:
        raise errors[0]
