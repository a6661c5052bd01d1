"""Hosting plain classes as Ray actors, behind typed handles.

`Actor(hosting.Buffer, run, build)` starts a process that holds what `build()` returns. To a type checker and an
editor, `actor.remote` is that object, so they see every call between actors:

    status = await buffer.remote.status()                   # from an event loop
    reference = submit(buffer.remote.set_version, step)     # from the driver, without waiting
"""

from __future__ import annotations

import asyncio
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, ParamSpec, TypeVar, cast

import ray
from ray.exceptions import (
    ActorUnavailableError,
    ActorUnschedulableError,
    OutOfMemoryError,
    RayActorError,
    RayError,
    RayTaskError,
)
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from clawtree.actors.runtime.telemetry.metrics import export_metrics
from clawtree.actors.runtime.telemetry.status import show_status
from clawtree.core.errors import ClawtreeError, EngineLost, EngineNotReady, Fault
from clawtree.core.open_files import allow_open_files

MAX_CONCURRENT_CALLS = 100_000
CLOSE_TIMEOUT_S = 30
DEVICES_CLOSE_TIMEOUT_S = 180
"""Emulators are removed, and phones restored."""
_SIDE_THREAD = "side"
_BOILERPLATE = re.compile(r" (actor_id|namespace): \S+| Some common causes include.*")
DEATHS = (RayActorError, ActorUnschedulableError, OutOfMemoryError)

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
P = ParamSpec("P")

log = logging.getLogger(__name__)


class Host:
    """The Ray actor around a plain object. The name of its subclass is what the dashboard shows.

    The object may have `status_line()` for the dashboard, `readings()` for the metrics, and `pulse()`.
    """

    threads: ClassVar[dict[str, int]] = {}
    """Ray's concurrency groups, each of which is an event loop beside the main one."""

    def __init__(self, label: str, build: Callable[[], Any], run_name: str) -> None:
        self._label = label
        self._calls = 0
        self._refusal: ClawtreeError | None = None
        try:
            allow_open_files()
            self._hosted = build()
        except ClawtreeError as error:  # Raised here, it would reach the user only inside Ray's traceback.
            self._refusal = error
            return
        show_status(label, getattr(self._hosted, "status_line", lambda: f"{self._calls:,} calls so far"))
        if hasattr(self._hosted, "readings"):
            export_metrics(run_name, self._hosted.readings)

    def __repr__(self) -> str:
        return getattr(self, "_label", type(self).__name__)

    async def ready(self) -> None:
        """Return once the object is built, or raise why it could not be."""
        if self._refusal:
            raise self._refusal

    async def pulse(self) -> str | None:
        """Answer the watchdog, once whatever does the hosted object's work has. Any text is shown as a warning."""
        if self._refusal or not hasattr(self._hosted, "pulse"):
            return None
        return await self._hosted.pulse()

    async def watch(self) -> None:
        """Wait for ever, so that the call's failure shows the actor's death."""
        await asyncio.Event().wait()

    async def call(self, method: str, /, *arguments: Any, **options: Any) -> Any:
        await self.ready()
        self._calls += 1
        return await getattr(self._hosted, method)(*arguments, **options)


class Sandbox(Host): ...


class Harness(Host): ...


class Device(Host): ...


class RolloutWorker(Host): ...


class Engine(Host): ...


class Buffer(Host): ...


class LogWriter(Host): ...


class Learner(Host): ...


class LearnerWorker(Host):
    threads: ClassVar[dict[str, int]] = {_SIDE_THREAD: MAX_CONCURRENT_CALLS}


class Actor(Generic[T_co]):
    """The handle of an actor that hosts a `T_co`. The actor's death is a `Fault` for whoever awaits a call."""

    def __init__(
        self,
        kind: type[Host],
        run: str,
        build: Callable[[], T_co],
        *,
        index: int | None = None,
        node: str | None = None,
        gpus: float = 0,
        bundle: tuple[PlacementGroup, int] | None = None,
        env: dict[str, str] | None = None,
        restarts: bool = False,
        run_name: str = "",
    ) -> None:
        """Start the actor. `run` begins its name in Ray, and `run_name` labels its metrics."""
        label = kind.__name__ if index is None else f"{kind.__name__}-{index}"
        self.kind = kind.__name__
        self.boundary = self.kind.lower()
        self.address = f"{run}/{label}", ray.get_runtime_context().namespace
        self.remote = cast(T_co, _Stub(self))
        """The hosted object's stand-in, whose methods run in the actor. It can be sent to other actors."""
        self._is_replaced_engine = restarts and kind is Engine
        log.debug("Starting %s with %g GPUs, on node %s", self.address[0], gpus, node or "any")
        strategy: Any = None
        if node:
            strategy = NodeAffinitySchedulingStrategy(node, soft=False)
        elif bundle:
            strategy = PlacementGroupSchedulingStrategy(*bundle)
        declared: dict[str, Any] = {"concurrency_groups": kind.threads}  # Ray's type hints lack this option.
        self._handle: Any = (
            ray.remote(**declared)(kind)
            .options(
                name=self.address[0],
                num_cpus=0,
                num_gpus=gpus,
                runtime_env={"env_vars": env} if env else None,
                max_concurrency=MAX_CONCURRENT_CALLS,
                max_restarts=-1 if restarts else 0,
                # The head would store a record of every call: 25 kB for each rollout.
                enable_task_events=kind not in (Sandbox, Harness, Device, RolloutWorker, Buffer, LogWriter),
                scheduling_strategy=strategy,
            )
            .remote(label, build, run_name or run)
        )

    def __getstate__(self) -> dict[str, Any]:
        """Travel by name. A Ray handle among an actor's arguments would keep Ray from restarting that actor."""
        return {**vars(self), "_handle": None}

    @property
    def handle(self) -> Any:
        """Ray's own handle."""
        if self._handle is None:
            self._handle = ray.get_actor(*self.address)
        return self._handle

    def ready(self) -> ray.ObjectRef[None]:
        """Return a call that ends once the hosted object is built."""
        return self.handle.ready.remote()

    def watch(self) -> ray.ObjectRef[None]:
        """Return a call that ends only with the actor's death."""
        return self.handle.watch.remote()

    def kill(self) -> None:
        log.debug("Ending %s", self.address[0])
        ray.kill(self.handle)

    def fault_from(self, error: RayError) -> Fault:
        """Return the fault that a failed call stands for. The loss of an engine that Ray restarts has its own kinds."""
        if not self._is_replaced_engine or not isinstance(error, DEATHS):
            return Fault(self.boundary, summarise(error))
        kind = EngineNotReady if isinstance(error, ActorUnavailableError) else EngineLost
        return kind(self.boundary, summarise(error))


class _Stub:
    """What `Actor.remote` is at run time: every public attribute is a method of the hosted object."""

    def __init__(self, actor: Actor[Any], thread: str | None = None) -> None:
        self._actor = actor
        self._thread = thread

    def __getattr__(self, name: str) -> _RemoteMethod:
        if name.startswith("_"):
            raise AttributeError(name)
        return _RemoteMethod(self._actor, name, self._thread)


class Method(ABC):
    """A method of a hosted object, as its stand-in has it."""

    @abstractmethod
    def submit(self, *arguments: Any, **options: Any) -> Any:
        """Start a call, and return its reference. In this process, that is a `concurrent.futures.Future`."""


@dataclass(frozen=True)
class _RemoteMethod(Method):
    """A method of an object in a Ray actor. Cancelling the caller cancels the call in the actor."""

    actor: Actor[Any]
    name: str
    thread: str | None

    def submit(self, *arguments: Any, **options: Any) -> ray.ObjectRef[Any]:
        task_name = f"{self.actor.kind}.{self.name}"
        call = self.actor.handle.call.options(name=task_name, concurrency_group=self.thread)
        return call.remote(self.name, *arguments, **options)

    async def __call__(self, *arguments: Any, **options: Any) -> Any:
        try:
            reference = self.submit(*arguments, **options)
        except ValueError:  # Its name is no longer known.
            raise Fault(self.actor.boundary, f"{self.actor.address[0]} is gone") from None
        try:
            return await reference
        except asyncio.CancelledError:
            with suppress(RayError):
                ray.cancel(reference)
            raise
        except RayError as error:
            raise own_error(error) or self.actor.fault_from(error) from None


def submit(method: Callable[P, Awaitable[T]], /, *arguments: P.args, **options: P.kwargs) -> ray.ObjectRef[T]:
    """Start a call of a method of `Actor.remote`, and return the reference to its result."""
    assert isinstance(method, Method), "only a method of Actor.remote can be submitted"
    return method.submit(*arguments, **options)


def ended_calls(calls: Sequence[ray.ObjectRef[Any]], timeout_s: float) -> list[ray.ObjectRef[Any]]:
    """Wait until any of some submitted calls has ended, and return those that have, without fetching their values."""
    if isinstance(calls[0], futures.Future):
        ended: Any = futures.wait(cast(Any, calls), timeout_s, futures.FIRST_COMPLETED).done
        return list(ended)
    return ray.wait(list(calls), timeout=timeout_s, fetch_local=False)[0]


def result_of(call: ray.ObjectRef[T], timeout_s: float | None = None) -> T:
    """Wait for a submitted call, and return its value."""
    if isinstance(call, futures.Future):
        return call.result(timeout_s)
    return ray.get(call, timeout=timeout_s)


def by_reference(reference: ray.ObjectRef[T]) -> T:
    """Pass a reference as an argument of a call. Its value goes straight from the node that holds it to the callee."""
    return cast(T, reference)


def on_side_thread(target: T) -> T:
    """Return a stand-in for a learner worker, whose calls are answered even while the worker computes."""
    return cast(T, _Stub(target._actor, _SIDE_THREAD)) if isinstance(target, _Stub) else target


def is_remote(target: object) -> bool:
    """Return whether an object is an `Actor.remote`, as opposed to the plain object."""
    return isinstance(target, _Stub)


def close_quietly(close: Callable[[], Awaitable[object]], timeout_s: float = CLOSE_TIMEOUT_S) -> None:
    """Call the `close` of an `Actor.remote`, whose actor may be dead or hung already."""
    with suppress(RayError, ClawtreeError, OSError):
        result_of(submit(close), timeout_s)


def own_error(error: RayError) -> ClawtreeError | None:
    """Return what the hosted object raised, if it is one of Clawtree's errors."""
    cause: BaseException = error
    while isinstance(cause, RayTaskError):
        cause = cause.cause
    return cause if isinstance(cause, ClawtreeError) else None


def summarise(error: BaseException | None) -> str:
    """Return one line about a Ray error, without Ray's ids and advice."""
    if isinstance(error, RayTaskError):
        return f"{type(error.cause).__name__}: {error.cause}"
    return _BOILERPLATE.sub("", " ".join(str(error).split()))[:600]
