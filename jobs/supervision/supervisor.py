"""The driver's waiting: it shows progress, notices actors that fail, and stops where that is safe.

Most waits have no deadline of their own, since a step or a download may take hours. A wait for an actor ends when
that actor dies, and the watchdog kills one that hangs.
"""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import ray
from ray.exceptions import RayError

from clawtree.actors.buffer.buffer import BufferStatus, RolloutBuffer
from clawtree.actors.runtime.hosting import DEATHS, Actor, ended_calls, own_error, result_of, submit, summarise
from clawtree.actors.runtime.in_process import LocalActor
from clawtree.core.errors import ClawtreeError
from clawtree.jobs.reporting.crash_notices import CrashNotices
from clawtree.jobs.reporting.terminal import progress
from clawtree.jobs.supervision.stopping import Stop

T = TypeVar("T")
POLL_S = 0.5
END_TIMEOUT_S = 120
NOTICE_S = 3
"""How long after an actor's peers have failed Ray may take to report its death."""

log = logging.getLogger(__name__)


class ActorDied(RuntimeError):
    """The death of an actor that the run needs. It is no `ClawtreeError`, so Ray's logs are kept as after a crash."""


class Supervisor:
    """The one way in which the driver waits.

    Twice a second it runs its callbacks, such as the worker pool's health check, reads the buffer's status, and
    updates the progress line.
    """

    def __init__(self, stop: Stop | None = None) -> None:
        self.stop = stop or Stop()
        self.buffer: Actor[RolloutBuffer] | LocalActor[RolloutBuffer] | None = None
        self.watched: list[ray.ObjectRef] = []
        """The calls that end only by failing. Any such failure ends the current wait."""
        self.callbacks: list[Callable[[], None]] = []
        """The functions to call at each poll."""
        self.status = BufferStatus()
        self.headline = ""
        self._stop_announced = False
        self._deferred_error: Exception | None = None
        self._announced: set[tuple[str, str]] = set()
        self._crashes = CrashNotices()

    def raise_if_stopping(self) -> None:
        if self.stop.requested:
            raise KeyboardInterrupt

    def forget_actors(self) -> None:
        """Wait for the end of the killed actors, so that none still writes to the run folder, and forget them."""
        ray.wait(self.watched, num_returns=len(self.watched), timeout=END_TIMEOUT_S)
        self.buffer = None
        self.watched = []
        self.callbacks = []
        self.status = replace(self.status, in_flight=0, to_evaluate=0)
        self._deferred_error = None

    def death_behind(self, error: Exception) -> str | None:
        """Return a description of the actor's death that caused an error, or `None` if none did."""
        if isinstance(error, ActorDied):
            return None if getattr(error.__cause__, "actor_init_failed", False) else summarise(error.__cause__)
        deadline = time.monotonic() + NOTICE_S
        waiting = self.watched
        while waiting and (left := deadline - time.monotonic()) > 0:
            ended, waiting = ray.wait(waiting, timeout=left)
            try:
                ray.get(ended)
            except RayError as ending:
                if isinstance(ending, DEATHS):
                    return summarise(ending)
        return None

    def pause(self) -> None:
        """Sleep and poll once, for a caller that waits for something other than a call."""
        self.raise_if_stopping()
        time.sleep(POLL_S / 2)
        self._poll()

    def wait(
        self, reference: ray.ObjectRef, doing: str, *, interruptible: bool = True, timeout_s: float = math.inf
    ) -> None:
        """Wait for a call without fetching its value, and show `doing` meanwhile.

        A wait that is not `interruptible` lets the call finish: a first signal, or another actor's failure, is raised
        by the next wait.
        """
        log.debug("Waiting: %s", doing)
        started = time.monotonic()
        with progress(doing) as show:
            while True:
                if interruptible:
                    self.raise_if_stopping()
                if self.stop.requested and not self._stop_announced:
                    self._stop_announced = True
                    log.info("Stopping once this step is saved. Another Ctrl-C or SIGTERM stops at once.")
                show(self._progress_line(doing))
                watched = self.watched if interruptible else []
                ready = ended_calls([reference, *watched], POLL_S)
                try:
                    self._poll()
                except Exception as error:
                    if interruptible:
                        raise
                    self._deferred_error = error
                if reference in ready:
                    return
                for ended in ready:
                    fetch(ended)
                if time.monotonic() - started > timeout_s:
                    raise ClawtreeError(f"{doing} did not end within {timeout_s:g} s; `ray status` shows what is short")

    def get(self, reference: "ray.ObjectRef[T]", doing: str, *, interruptible: bool = True) -> T:
        """Wait for a call as `wait` does, and return its value."""
        self.wait(reference, doing, interruptible=interruptible)
        return fetch(reference)

    def _poll(self) -> None:
        if self._deferred_error:
            raise self._deferred_error
        for callback in self.callbacks:
            callback()
        if self.buffer:
            self.status = fetch(submit(self.buffer.remote.status))
            self._announce("A rollout faulted, and is not scored.", self.status.last_fault)
            self._announce("A task is set aside, and is not trained on.", self.status.last_set_aside)
            self._crashes.show(self.status)

    def _announce(self, event: str, cause: str) -> None:
        """Warn of the first of each kind, which a cause names before its colon."""
        kind = (event, cause.partition(":")[0])
        if cause and kind not in self._announced:
            self._announced.add(kind)
            log.warning("%s %s", event, cause)

    def _progress_line(self, doing: str) -> str:
        status = self.status
        parts = [self.headline, doing]
        if status.to_evaluate:
            parts.append(f"{status.to_evaluate} to go")
        if self.buffer:
            parts += [f"{status.in_flight} in flight", f"{status.scored} scored", f"{status.faults.total()} faults"]
        if status.crashes:
            parts.append(f"{status.crashes.total()} crashed")
        return " | ".join(filter(None, parts))


def fetch(reference: "ray.ObjectRef[T]") -> T:
    """Return a call's value as `ray.get` does, with Clawtree's own errors unwrapped.

    A bug in an actor keeps its traceback.
    """
    try:
        return result_of(reference)
    except RayError as error:
        own = own_error(error)
        if own:
            raise own from None
        if isinstance(error, DEATHS):
            raise ActorDied(f"an actor died; the same command resumes the run. {summarise(error)}") from error
        if isinstance(getattr(error, "cause", None), OSError):
            raise ClawtreeError(f"{summarise(error)}; once that is mended, the same command resumes the run") from None
        raise
