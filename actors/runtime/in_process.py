"""Hosting plain classes in this process, behind the same handles as Ray's actors.

All share one event loop, on a thread of its own, so the driver waits for their calls as it does for an actor's.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar, cast

from clawtree.actors.runtime.hosting import CLOSE_TIMEOUT_S, Host, Method
from clawtree.core.errors import ClawtreeError, Fault

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

log = logging.getLogger(__name__)


class SharedLoop:
    """The event loop of the hosted objects. It runs within `with`, whose end cancels whatever is left."""

    def __init__(self) -> None:
        self._started: Future[asyncio.AbstractEventLoop] = Future()
        self._ended = asyncio.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), name="actors", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._started.result().call_soon_threadsafe(self._ended.set)
        self._thread.join(CLOSE_TIMEOUT_S)

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._started.result())

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda _, context: log.debug("%s", context["message"]))  # As in an actor's log.
        self._started.set_result(loop)
        await self._ended.wait()


class LocalActor(Generic[T_co]):
    """The counterpart of `Actor`: it holds what `build()` returns, and `remote` stands in for that."""

    def __init__(self, kind: type[Host], loop: SharedLoop, build: Callable[[], T_co]) -> None:
        async def built() -> T_co:
            return build()

        self.boundary = kind.__name__.lower()
        self.loop = loop
        self.hosted = loop.submit(built()).result()
        self.remote = cast(T_co, _Stub(self))
        self.calls: set[asyncio.Task[Any]] = set()
        """The driver's calls that have not ended."""

    def kill(self) -> None:
        """Cancel the driver's calls, and wait for them to clean up."""
        with suppress(TimeoutError):
            self.loop.submit(self._cancel_calls()).result(CLOSE_TIMEOUT_S)

    async def _cancel_calls(self) -> None:
        for call in self.calls:
            call.cancel()
        await asyncio.gather(*self.calls, return_exceptions=True)


class _Stub:
    """What `LocalActor.remote` is at run time."""

    def __init__(self, actor: LocalActor[Any]) -> None:
        self._actor = actor

    def __getattr__(self, name: str) -> Method:
        if name.startswith("_"):
            raise AttributeError(name)
        return _LocalMethod(self._actor, getattr(self._actor.hosted, name))


class _LocalMethod(Method):
    """A method of a hosted object. As with Ray, a bug in it is a `Fault` for the object that called it."""

    def __init__(self, actor: LocalActor[Any], method: Callable[..., Coroutine[Any, Any, Any]]) -> None:
        self._actor = actor
        self._method = method

    def submit(self, *arguments: Any, **options: Any) -> Future[Any]:
        async def call() -> Any:
            task = asyncio.create_task(self._method(*arguments, **options))
            self._actor.calls.add(task)
            task.add_done_callback(self._actor.calls.discard)
            return await task

        return self._actor.loop.submit(call())

    async def __call__(self, *arguments: Any, **options: Any) -> Any:
        try:
            return await self._method(*arguments, **options)
        except ClawtreeError:
            raise
        except Exception as error:
            log.debug("A call of the %s failed", self._actor.boundary, exc_info=True)
            raise Fault(self._actor.boundary, f"{type(error).__name__}: {error}") from None
