"""A user's own verifier: a function from an attempt to a score."""

import asyncio
import inspect
import math
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from clawtree.bench.scoring.verdict import Verdict, verdict_of
from clawtree.core.errors import ClawtreeError, Fault, InputError
from clawtree.core.messages import Message
from clawtree.core.plugins import Plugin


@dataclass(frozen=True)
class Attempt:
    task_id: str
    prompt: str
    metadata: dict[str, Any]
    files: dict[str, bytes]
    """The workspace as the agent left it, by relative path. Links are left out."""
    transcript: list[Message]
    final_message: str
    score: float
    checks: dict[str, float]
    """These two are what the task's own checker and rubric gave."""


def require_verifier(plugin: Plugin) -> None:
    function = plugin.load()
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        raise InputError(f"{plugin} cannot be a verifier; write it as `def {plugin.name}(attempt):`") from None


async def call_verifier(plugin: Plugin, attempt: Attempt, timeout_s: float) -> Verdict:
    """A `ClawtreeError` is a fault. Any other failure counts as a checker's does."""
    function = plugin.load()
    try:
        async with asyncio.timeout(timeout_s) as limit:
            result = function(attempt) if inspect.iscoroutinefunction(function) else await _in_thread(function, attempt)
            result = await result if inspect.isawaitable(result) else result
    except ClawtreeError as error:
        raise Fault("verifier", str(error)) from None
    except (Exception, SystemExit) as error:
        return Verdict(0.0, f"{plugin} reached its time limit" if limit.expired() else plugin.explain(error))
    if isinstance(result, Mapping):
        return verdict_of({name: _plain(value) for name, value in result.items()})
    if isinstance(score := _plain(result), int | float) and abs(score) < math.inf:
        return Verdict(verdict_of({"reward": score}).score)
    return Verdict(0.0, f"{plugin} returned {repr(result)[:100]}, which is neither a number nor a dict of checks")


def _plain(value: Any) -> Any:
    """A NumPy or PyTorch scalar as Python's own."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _in_thread(function: Callable[[Attempt], Any], attempt: Attempt) -> asyncio.Future[Any]:
    """A thread of its own, so that a call which never returns holds up neither a pool nor the process's exit."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function(attempt))
        except (StopIteration, SystemExit) as error:  # Neither can pass through an event loop.
            future.set_exception(RuntimeError(repr(error)).with_traceback(error.__traceback__))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)
