"""An actor's one-line status, where Ray's dashboard shows it.

Ray reads an actor's `repr` only once. What it shows live is the actor's log, and its process's title.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress

import ray

EVERY_S = 5
"""As often as Ray reads the titles."""
TITLES_VARIABLE = "CLAWTREE_PROCESS_TITLES"
"""Ray labels its own metrics with a process's title, so a Prometheus that is not told of this would fill up."""
MAX_CHARACTERS = 200
MAX_NAMES = 3


def show_status(label: str, describe: Callable[[], str]) -> None:
    """For the rest of this process's life. `describe` runs on a thread of its own, and must only read."""
    titled, shown = os.environ.get(TITLES_VARIABLE) == "1", ""
    if titled:  # Ray would set the title back at each call.
        ray._private.worker._changeproctitle = lambda *titles: nullcontext()  # type: ignore[assignment]

    def show() -> None:
        nonlocal shown
        line = one_line(describe())
        if titled:
            ray._raylet.setproctitle(f"ray::{label} | {line}")  # type: ignore[attr-defined]
        if line != shown:
            print(time.strftime("[%H:%M:%S]"), shown := line, file=sys.stderr, flush=True)

    repeat(show)


def repeat(action: Callable[[], None]) -> None:
    """On a thread, since a learner's event loop stands still while it computes."""

    def loop() -> None:
        while True:
            with suppress(RuntimeError, OSError):  # A collection changed while it was read, or the log's disk is full.
                action()
            time.sleep(EVERY_S)

    threading.Thread(target=loop, name="telemetry", daemon=True).start()


def one_line(text: str) -> str:
    """A task's id may hold anything."""
    return "".join(each if each.isprintable() else " " for each in text[:MAX_CHARACTERS])


def tally(counts: Mapping[str, int]) -> str:
    """As `5 codex, 2 shell`, the most frequent first."""
    ranked = sorted(((name, count) for name, count in counts.items() if count), key=lambda pair: -pair[1])
    return ", ".join([f"{count} {name}" for name, count in ranked[:MAX_NAMES]] + ["..."] * (len(ranked) > MAX_NAMES))


def span(numbers: Iterable[int]) -> str:
    least, *others = sorted(set(numbers))
    return f"{least} to {others[-1]}" if others else str(least)
