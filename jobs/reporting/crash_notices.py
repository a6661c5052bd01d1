"""Telling the user of a checker or reward that crashes, as soon as it does."""

import logging

from clawtree.actors.buffer.buffer import BufferStatus

log = logging.getLogger(__name__)


class CrashNotices:
    """The warnings about crashes: a launch's first is shown whole, and another each time their number has doubled."""

    def __init__(self) -> None:
        self._shown = 0

    def show(self, status: BufferStatus) -> None:
        crashes = status.crashes.total()
        if status.last_crash and crashes >= 2 * self._shown:
            self._shown = crashes
            first, *traceback = status.last_crash.splitlines()
            log.warning("%d of %d rollouts scored 0 because of a crash. The last: %s", crashes, status.scored, first)
            for line in traceback:  # The log shows a message on one line.
                log.warning("  %s", line)
