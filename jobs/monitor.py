"""The driver's waiting: it shows progress, notices actors that fail, and turns Ctrl-C into an orderly stop."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.exceptions import RayError
from rich.text import Text

from clawtree.actors.buffer import Status
from clawtree.actors.hosting import Actor, own_error, summarise
from clawtree.core.errors import ClawtreeError
from clawtree.jobs.terminal import console

POLL_S = 0.5
LOG_EVERY_S = 30
"""Between progress lines, where standard error is not a terminal."""

log = logging.getLogger(__name__)


class Monitor:
    def __init__(self) -> None:
        self.buffer: Actor | None = None
        self.watched: list[ray.ObjectRef] = []
        """Calls that end only by failing."""
        self.status = Status()
        self.headline = ""
        self.stop_requested = False
        self.stop_at_once = False
        self._stop_announced = False
        self._shown_faults: set[str] = set()

    @contextmanager
    def deferring_interrupts(self) -> Iterator[None]:
        """The first Ctrl-C or SIGTERM is raised at the next interruptible wait. The second is raised at once."""

        def request_stop(number: int, frame: object) -> None:
            if self.stop_requested:
                self.stop_at_once = True
                raise KeyboardInterrupt
            self.stop_requested = True

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, request_stop) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def raise_if_stopping(self) -> None:
        if self.stop_requested:
            raise KeyboardInterrupt

    def wait(
        self, reference: ray.ObjectRef, doing: str, *, interruptible: bool = True, timeout_s: float = math.inf
    ) -> None:
        """Wait without fetching the value."""
        logged = started = time.monotonic()
        with console.status("") as spinner:
            while True:
                if interruptible:
                    self.raise_if_stopping()
                if self.stop_requested and not self._stop_announced:
                    self._stop_announced = True
                    log.info("Stopping once this step is saved. Ctrl-C again stops at once.")
                spinner.update(Text(self._line(doing)))
                if time.monotonic() - logged > LOG_EVERY_S and not console.is_terminal:
                    logged = time.monotonic()
                    log.info("%s", self._line(doing))
                watched = self.watched if interruptible else []
                ready, _ = ray.wait([reference, *watched], timeout=POLL_S, fetch_local=False)
                self._refresh()
                if reference in ready:
                    return
                fetch(ready)
                if time.monotonic() - started > timeout_s:
                    raise ClawtreeError(f"{doing} did not end within {timeout_s:g} s; `ray status` shows what is short")

    def get(self, reference: ray.ObjectRef, doing: str, *, interruptible: bool = True) -> Any:
        self.wait(reference, doing, interruptible=interruptible)
        return fetch(reference)

    def _refresh(self) -> None:
        if self.buffer:
            self.status = fetch(self.buffer.submit("status"))
            boundary = self.status.last_fault.partition(":")[0]
            if boundary and boundary not in self._shown_faults:
                self._shown_faults.add(boundary)
                log.warning("A rollout faulted, and is not scored. %s", self.status.last_fault)

    def _line(self, doing: str) -> str:
        status = self.status
        parts = [self.headline, doing, f"{status.to_evaluate} to go" if status.to_evaluate else ""]
        if self.buffer:
            parts += [f"{status.in_flight} in flight", f"{status.scored} scored", f"{status.faults.total()} faults"]
        return " | ".join(filter(None, parts))


def fetch(references: Any) -> Any:
    """`ray.get`, with Clawtree's own errors unwrapped. A bug in an actor keeps its traceback."""
    try:
        return ray.get(references)
    except RayError as error:
        if own := own_error(error):
            raise own from None
        if isinstance(error, ray.exceptions.RayActorError | ray.exceptions.OutOfMemoryError):
            raise RuntimeError(f"an actor died; the same command resumes the run. {summarise(error)}") from error
        if isinstance(getattr(error, "cause", None), OSError):
            raise ClawtreeError(f"{summarise(error)}; once that is mended, the same command resumes the run") from None
        raise
