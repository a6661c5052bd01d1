"""How a calling program follows a job: by a callback, or in Jupyter by a bar of plain HTML that needs no widgets."""

import html
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

StepCallback = Callable[[dict[str, Any]], object]
"""A program's function that gets each step's line of metrics.jsonl."""


class NotebookBar:
    """One output of the running cell, which is updated in place."""

    def __init__(self) -> None:
        from IPython.display import DisplayHandle

        self._output = DisplayHandle()
        self._line = "starting"
        self._steps: tuple[int, int] | None = None
        self._output.display(self._bundle(), raw=True)

    def show(self, line: str) -> None:
        if line != self._line:
            self._line = line
            self._output.update(self._bundle(), raw=True)

    def advance(self, done: int, total: int) -> None:
        self._steps = done, total
        self._output.update(self._bundle(), raw=True)

    def end(self, has_finished: bool) -> None:
        done, total = self._steps or (0, 1)
        self._line = "finished" if has_finished else "stopped"
        self.advance(total if has_finished else done, total)

    def _bundle(self) -> dict[str, str]:
        amount = ' value="{}" max="{}"'.format(*self._steps) if self._steps else ""
        return {"text/plain": self._line, "text/html": f"<progress{amount}></progress> {html.escape(self._line)}"}


current_bar: ContextVar[NotebookBar | None] = ContextVar("current_bar", default=None)


@contextmanager
def showing_in_notebook() -> Iterator[None]:
    """Have a job's progress go to a bar, if it runs in a Jupyter kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if not hasattr(shell, "kernel"):
        yield
        return
    bar = NotebookBar()
    token = current_bar.set(bar)
    has_finished = False
    try:
        yield
        has_finished = True
    finally:
        current_bar.reset(token)
        bar.end(has_finished)


def show_steps(done: int, total: int) -> None:
    """Move a notebook's bar, if there is one."""
    if bar := current_bar.get():
        bar.advance(done, total)
