"""An actor's one-line status, where Ray's dashboard shows it.

Ray reads an actor's `repr` only once. What it shows live is the actor's log, and its process's title. The log is
seen one actor at a time, so only the title can show the whole run on one page.
"""

import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from clawtree.actors.runtime.ray_internals import keep_process_title, set_process_title

EVERY_S = 5
"""The time between updates, which is how often Ray reads the titles."""
TITLES_VARIABLE = "CLAWTREE_PROCESS_TITLES"
"""The variable that turns titles on. Ray labels its own metrics with a process's title, so a Prometheus that is not
told of this would fill up."""
MAX_CHARACTERS = 200
MAX_NAMES = 3


def show_status(label: str, describe: Callable[[], str]) -> None:
    """Show what `describe` returns until this process ends. It runs on a thread of its own, and must only read."""
    titled = os.environ.get(TITLES_VARIABLE) == "1"
    if titled:
        keep_process_title()
    shown = ""

    def show() -> None:
        nonlocal shown
        line = one_line(describe())
        if titled:
            set_process_title(f"ray::{label} | {line}")
        if line != shown:
            shown = line
            print(time.strftime("[%H:%M:%S]"), line, file=sys.stderr, flush=True)

    repeat(show)


def repeat(action: Callable[[], None]) -> None:
    """Run an action every `EVERY_S` on a thread, since a learner's event loop stands still while it computes."""

    def loop() -> None:
        while True:
            with suppress(RuntimeError, OSError):  # A collection changed while it was read, or the log's disk is full.
                action()
            time.sleep(EVERY_S)

    threading.Thread(target=loop, name="telemetry", daemon=True).start()


def blank_unprintable(text: str) -> str:
    """Replace line breaks and control characters by spaces, since a task's id may hold anything."""
    return "".join(each if each.isprintable() else " " for each in text)


def one_line(text: str) -> str:
    return blank_unprintable(text[:MAX_CHARACTERS])


def tally(counts: Mapping[str, int]) -> str:
    """Write counts as `5 codex, 2 shell`, the most frequent first."""
    ranked = (+Counter(counts)).most_common()
    words = [f"{count} {name}" for name, count in ranked[:MAX_NAMES]]
    if len(ranked) > MAX_NAMES:
        words.append("...")
    return ", ".join(words)


def span(numbers: Iterable[int]) -> str:
    """Write the range of some numbers as `3 to 5`, or as `3`."""
    least, *others = sorted(set(numbers))
    return f"{least} to {others[-1]}" if others else str(least)
