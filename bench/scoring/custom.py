"""A user's own verifier: a function from an attempt to a score."""

import asyncio
import inspect
import math
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from clawtree.bench.scoring.answers.verifiers import AnswerVerifier
from clawtree.bench.scoring.network_errors import is_network_error, waits_for_network
from clawtree.bench.scoring.verdict import Verdict, verdict_of
from clawtree.core.errors import ClawtreeError, Fault, InputError
from clawtree.core.plugins import Plugin
from clawtree.core.records.messages import Message

SHOWN_FRAMES = 10
OwnVerifier = Plugin | AnswerVerifier
"""What `verifier=` names: a user's function, or a shipped one."""


@dataclass(frozen=True)
class Attempt:
    """One attempt at a task, as a user's verifier is given it."""

    task_id: str
    prompt: str
    metadata: dict[str, Any]
    files: dict[str, bytes]
    """The workspace by relative path, with its protected inputs as the task gave them. Links are left out."""
    transcript: list[Message]
    final_message: str
    score: float
    checks: dict[str, float]
    """The score and the checks that the task's own checker and rubric gave."""
    changed_inputs: list[str] = field(default_factory=list)
    """The protected inputs that the agent changed, and the files that it added among them."""


def require_verifier(plugin: Plugin) -> None:
    """Refuse a function that cannot be called with one attempt."""
    function = plugin.load()
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        raise InputError(f"{plugin} cannot be a verifier; write it as `def {plugin.name}(attempt):`") from None


async def call_verifier(plugin: OwnVerifier, attempt: Attempt, timeout_s: float) -> Verdict:
    """Call a user's verifier, and read its result as a verdict.

    A network error or a `ClawtreeError` raises `Fault`. Any other failure is the verdict's problem, as a checker's
    is.
    """
    if isinstance(plugin, AnswerVerifier):
        return await plugin.grade(attempt.task_id, attempt.metadata, attempt.final_message, attempt.prompt)
    function = plugin.load()
    call = _CallInThread(function, attempt)
    try:
        async with asyncio.timeout(timeout_s) as limit:
            if inspect.iscoroutinefunction(function):
                result = function(attempt)
            else:
                result = await call.result()
            if inspect.isawaitable(result):
                result = await result
    except ClawtreeError as error:
        raise Fault("verifier", str(error)) from None
    except (Exception, SystemExit) as error:
        if limit.expired() and (is_network_error(error) or call.waits_for_network()):
            raise Fault("verifier", f"{plugin} reached its time limit while it waited for the network") from None
        if limit.expired():
            return Verdict(0.0, f"{plugin} reached its time limit")
        if is_network_error(error):
            raise Fault("verifier", plugin.explain(error)) from None
        return Verdict(0.0, _traceback(plugin, error))
    if isinstance(result, Mapping):
        return verdict_of({name: _plain(value) for name, value in result.items()})
    score = _plain(result)
    if isinstance(score, int | float) and abs(score) < math.inf:
        return Verdict(verdict_of({"reward": score}).score)
    return Verdict(0.0, f"{plugin} returned {repr(result)[:100]}, which is neither a number nor a dict of checks")


def _plain(value: Any) -> Any:
    """Return a NumPy or PyTorch scalar as a Python one."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _traceback(plugin: Plugin, error: BaseException) -> str:
    """Write the error's traceback, with the frames of the user's own files alone."""
    folder = Path(plugin.path).parent
    sources = plugin.sources
    own = []
    for frame in traceback.extract_tb(error.__traceback__):
        path = Path(frame.filename)
        if frame.filename in sources:  # Its text travels with the run, and the file may be absent or newer.
            line = sources[frame.filename].split("\n")[(frame.lineno or 1) - 1]
            own.append(traceback.FrameSummary(frame.filename, frame.lineno, frame.name, line=line))
        elif own and path.is_relative_to(folder) and "site-packages" not in path.relative_to(folder).parts:
            own.append(frame)
    frames = "".join(traceback.format_list(own[-SHOWN_FRAMES:]))
    return f"Traceback (most recent call last):\n{frames}{type(error).__name__}: {str(error)[:500]}"


class _CallInThread:
    """A call with a thread of its own, so that one which never returns holds up neither a pool nor the exit."""

    def __init__(self, function: Callable[[Attempt], Any], attempt: Attempt) -> None:
        self._future: Future[Any] = Future()
        self._thread = threading.Thread(target=self._run, args=(function, attempt), daemon=True)

    async def result(self) -> Any:
        self._future.set_running_or_notify_cancel()
        self._thread.start()
        return await asyncio.wrap_future(self._future)

    def waits_for_network(self) -> bool:
        frame = sys._current_frames().get(self._thread.ident or 0) if self._thread.is_alive() else None
        return frame is not None and waits_for_network(traceback.walk_stack(frame))

    def _run(self, function: Callable[[Attempt], Any], attempt: Attempt) -> None:
        try:
            self._future.set_result(function(attempt))
        except (StopIteration, SystemExit) as error:  # Neither can pass through an event loop.
            self._future.set_exception(RuntimeError(repr(error)).with_traceback(error.__traceback__))
        except Exception as error:
            self._future.set_exception(error)
