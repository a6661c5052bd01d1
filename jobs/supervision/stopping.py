"""How signals end a job.

The first SIGINT or SIGTERM asks for an orderly stop, and the second ends the job at once. SIGUSR1 asks for an orderly
stop however often it comes, so schedulers send that: when a cluster ends, each of its nodes does.
"""

import logging
import math
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import psutil

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
INTERRUPTED = 130
CLEAN_UP_S = 15
"""How long a job that must end at once has to remove what it started."""
ECHO_S = 0.2
"""The time within which a SIGTERM is an echo. `timeout` sends one to its child, and one to its process group."""

log = logging.getLogger(__name__)


class _Signals:
    """A count of the signals so far."""

    def __init__(self) -> None:
        self._count = 0
        self._counted_at = -math.inf

    def is_second(self, number: int) -> bool:
        """Count a signal, and return whether it ends the job at once."""
        now = time.monotonic()
        is_echo = number == signal.SIGTERM and now < self._counted_at + ECHO_S
        if number == signal.SIGUSR1 or is_echo:
            return False
        self._count += 1
        self._counted_at = now
        return self._count > 1


class Stop:
    """The record of whether a job has been told to stop. Python delivers signals only to a job on the main thread."""

    def __init__(self) -> None:
        self.requested = False
        self.at_once = False
        self._signals = _Signals()
        self._deferred = False
        self._listening = False

    @contextmanager
    def listening(self, timeout_s: float) -> Iterator[None]:
        """Raise the first signal as `KeyboardInterrupt`, and end the process if it is still here `timeout_s` later."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        with ExitStack() as stack:
            for number in SIGNALS:
                old_handler = signal.signal(number, self._handle) or signal.SIG_DFL
                stack.callback(signal.signal, number, old_handler)
            # A handler runs only once the main thread is back in Python. This socket hears of a signal regardless.
            reader, writer = map(stack.enter_context, socket.socketpair())
            writer.setblocking(False)
            deadline = threading.Thread(target=self._enforce, args=(reader, timeout_s), name="stop", daemon=True)
            deadline.start()
            stack.callback(deadline.join)
            stack.callback(writer.shutdown, socket.SHUT_WR)
            old_wakeup = signal.set_wakeup_fd(writer.fileno())
            stack.callback(signal.set_wakeup_fd, old_wakeup)
            stack.callback(setattr, self, "_listening", False)
            self._listening = True
            yield

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Record the first signal without raising it, so that the job can choose where to stop."""
        if self._listening:
            signal.signal(signal.SIGTERM, self._handle)  # Ray's start has replaced it.
        self._deferred = True
        try:
            yield
        finally:
            self._deferred = False

    def _handle(self, number: int, frame: object) -> None:
        is_first = not self.requested
        self.requested = True
        if self._signals.is_second(number) or (self.at_once and number == signal.SIGINT):
            self.at_once = True
            raise KeyboardInterrupt
        if is_first and not self._deferred:
            raise KeyboardInterrupt

    def _enforce(self, reader: socket.socket, timeout_s: float) -> None:
        """Return when the job ends. End the process if that takes too long after a signal."""
        signals = _Signals()
        deadline = math.inf
        try:
            while (number := _next_signal(reader, deadline)) and not signals.is_second(number):
                deadline = min(deadline, time.monotonic() + timeout_s)
            if number is None:
                log.warning("The run has not stopped within run.stop_timeout_s=%g, so it ends at once", timeout_s)
                self.at_once = True
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
            deadline = time.monotonic() + CLEAN_UP_S
            while _next_signal(reader, deadline):
                pass
        except EOFError:
            return
        _exit()


def _next_signal(reader: socket.socket, deadline: float) -> int | None:
    """Return the next signal's number, or `None` at the deadline. Raise `EOFError` when the job has ended."""
    while (left_s := deadline - time.monotonic()) > 0:
        reader.settimeout(min(left_s, threading.TIMEOUT_MAX / 2))
        with suppress(TimeoutError):
            received = reader.recv(1)
            if not received:
                raise EOFError
            if received[0] in SIGNALS:
                return received[0]
    return None


def _exit() -> None:
    """Leave as a killed run does, whose processes end by themselves. Frozen ones would not."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.status() == psutil.STATUS_STOPPED:
                process.kill()
    os._exit(INTERRUPTED)
