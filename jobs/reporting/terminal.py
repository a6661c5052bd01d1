"""Showing progress and the log on standard error, as plain text, so that standard output holds only the result."""

import logging
import math
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from clawtree.jobs.reporting.notebook import current_bar

MAX_SILENCE_S = 3
"""The time without any line after which progress is logged, where no spinner shows it."""
BRIEF_S = 1
"""The time within which new work ends without a line, however long the log was silent before."""
POLL_S = 0.25

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
log = logging.getLogger(__name__)
_DEBUG_FORMAT = logging.Formatter("%(asctime)s %(name)s: %(message)s", "%H:%M:%S")


def printable(text: str) -> str:
    """Return text as one line, without the control characters by which a task or model could steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


class _Silence:
    """The time since the log's last line."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.last_wait_ended = -math.inf
        self.lines: list[Callable[[], str]] = []
        """What each open `heartbeat` would log. The last is the innermost."""

    def fill(self, line: Callable[[], str], ended: threading.Event) -> None:
        while not ended.is_set():
            if self.lines[-1] is line and time.monotonic() > self.began + MAX_SILENCE_S and line():
                self.began = time.monotonic()
                log.info("%s", line())
            ended.wait(POLL_S)


_silence = _Silence()


@contextmanager
def heartbeat(line: Callable[[], str]) -> Iterator[None]:
    """Log a line whenever the log has been silent for `MAX_SILENCE_S`, even while the caller is blocked."""
    now = time.monotonic()
    if not _silence.lines and now > _silence.last_wait_ended + BRIEF_S:
        _silence.began = max(_silence.began, now + BRIEF_S - MAX_SILENCE_S)
    ended = threading.Event()
    thread = threading.Thread(target=_silence.fill, args=(line, ended), name="heartbeat", daemon=True)
    _silence.lines.append(line)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        _silence.lines.remove(line)
        _silence.last_wait_ended = time.monotonic()


@contextmanager
def progress(line: str = "") -> Iterator[Callable[[str], None]]:
    """Show a line, and yield what replaces it. It is beside a notebook's bar or a terminal's spinner, or in the log."""
    if bar := current_bar.get():
        if line:
            bar.show(line)
        yield bar.show
    elif console.is_terminal:
        with console.status(Text(line)) as spinner:
            yield lambda later: spinner.update(Text(later))
    else:

        def replace(later: str) -> None:
            nonlocal line
            line = later

        with heartbeat(lambda: line):
            yield replace


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.INFO:
            _silence.began = time.monotonic()
            console.print(printable(record.getMessage()), style="yellow" if record.levelno >= logging.WARNING else None)
            return
        for line in _DEBUG_FORMAT.format(record).splitlines():
            console.print(printable(line), style="dim")


def show_log() -> None:
    """Send Clawtree's log to the terminal."""
    logger = logging.getLogger("clawtree")
    logger.handlers = [_Handler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
