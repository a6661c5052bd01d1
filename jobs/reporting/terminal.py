"""Showing progress and the log on standard error, as plain text, so that standard output holds only the result."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from clawtree.jobs.reporting.notebook import current_bar

LOG_EVERY_S = 30
"""The time between progress lines, where standard error is not a terminal."""

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
log = logging.getLogger(__name__)
_DEBUG_FORMAT = logging.Formatter("%(asctime)s %(name)s: %(message)s", "%H:%M:%S")


def printable(text: str) -> str:
    """Return text as one line, without the control characters by which a task or model could steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield what shows a line: beside a notebook's bar or a terminal's spinner, or else now and then in the log."""
    if bar := current_bar.get():
        yield bar.show
        return
    logged = time.monotonic()

    def show(line: str) -> None:
        nonlocal logged
        spinner.update(Text(line))
        if not console.is_terminal and time.monotonic() - logged > LOG_EVERY_S:
            logged = time.monotonic()
            log.info("%s", line)

    with console.status("") as spinner:
        yield show


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.INFO:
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
