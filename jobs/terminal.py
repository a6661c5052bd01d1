"""Progress goes to standard error, as plain text, so that standard output holds only the result."""

import logging
import re

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """One line, without the control characters through which a task or a model could steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(printable(record.getMessage()), style="yellow" if record.levelno >= logging.WARNING else None)


def show_log() -> None:
    logger = logging.getLogger("clawtree")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.INFO)
