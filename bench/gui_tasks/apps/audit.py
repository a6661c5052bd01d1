"""Whether a task on a device is sound: 0 untouched, 1 solved, 0 after a reset, and under 1 after near misses."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from clawtree.bench.gui_tasks.apps.verifier import MET_AT_START
from clawtree.core.devices import Action, Device, DeviceTask, Outcome
from clawtree.core.errors import Fault

Stage = Literal["start", "solution", "reset", "near_miss"]
_DONE = Action("finish", text="success")


@dataclass(frozen=True)
class Flaw:
    """The first way in which a task failed its audit."""

    stage: Stage
    detail: str
    fault: bool = False
    """Whether the device or the page failed, so that another try may pass."""


class _Unsound(Exception):
    """A failed check of the audit."""


async def audit(device: Device, task: DeviceTask) -> Flaw | None:
    """Return a task's first flaw, or `None`. Its `setup` may list near `misses`, each in the form of its `solution`."""
    stage: Stage = "start"
    try:
        start = await _reset_and_check(device, task)
        stage = "solution"
        actions = await device.solve()
        _require(actions, "it has no solution")
        assert actions
        *steps, ending = actions
        solved = await _score(device, ending)
        _require(solved.score == 1, f"the solution scores {solved.score:g}: {solved.detail}")
        # A final `finish` is not needed for the score, and so takes no step.
        needed = len(actions) if ending.kind == "answer" else len(steps)
        too_many = task.max_steps and needed > task.max_steps
        _require(not too_many, f"the solution takes {len(actions)} actions, and the limit is {task.max_steps}")
        stage = "near_miss"
        for answer in _wrong_answers(ending):
            await _require_partial_score(device, answer, f"the answer `{answer.text}`" if answer else "no answer")
        stage = "reset"
        # `in_place` has an app use its own reset(), where it would be loaded afresh.
        again = await _reset_and_check(device, replace(task, setup={**task.setup, "in_place": True}))
        _require(again == start, "the state after a reset differs from the first")
        stage = "near_miss"
        await _near_misses(device, task, steps, ending)
    except _Unsound as error:
        return Flaw(stage, str(error))
    except Fault as fault:
        if fault.detail == MET_AT_START:
            return Flaw(stage, "the goal is still met after a reset" if stage == "reset" else fault.detail)
        return Flaw(stage, fault.detail, fault=True)
    return None


async def _reset_and_check(device: Device, task: DeviceTask) -> str:
    """Reset the device, check that the task scores 0, and return the screen's state."""
    await device.reset(task)
    outcome = await _score(device, _DONE)
    _require(outcome.score == 0, f"it scores {outcome.score:g} untouched")
    return (await device.observe()).state


async def _near_misses(device: Device, task: DeviceTask, steps: Sequence[Action], ending: Action) -> None:
    if ending.kind != "answer":
        for action in steps[:-1]:
            await device.act(action)
        await _require_partial_score(device, ending, "the solution without its last action")
    for number, miss in enumerate(task.setup.get("misses", ()), 1):
        await device.reset(replace(task, setup={**task.setup, "solution": miss}))
        actions = await device.solve() or [_DONE]
        await _require_partial_score(device, actions[-1], f"near miss {number}")


def _wrong_answers(ending: Action) -> Iterator[Action | None]:
    """Yield wrong answers, and `None` for no answer.

    A number gets the next one, a list of guesses, the other sign and an extra digit. A text gets its negation.
    """
    if ending.kind != "answer":
        return
    yield None
    text = ending.text
    wrong = ["I do not know"]
    if re.search(r"\d", text):
        other = re.sub(r"\d+", lambda digits: str(int(digits[0]) + 1), text)
        wrong.append(other)
        if text.strip(" €$£%.,-0123456789") == "":
            wrong.append(f"{text} or {other}")
        if re.fullmatch(r"-?\d+(\.\d+)?", text) and float(text):
            wrong += [text[1:] if text.startswith("-") else f"-{text}", re.sub(r"\d", r"1\g<0>", text, count=1)]
        # Beside words, a number need not be what was asked.
        if re.search(r"[^\W\d]{4}", text):
            wrong = wrong[:1]
    else:
        wrong.append(f"not {text}")
    yield from (Action("answer", text=each) for each in wrong)


async def _require_partial_score(device: Device, ending: Action | None, attempt: str) -> None:
    _require((await _score(device, ending)).score < 1, f"{attempt} earns the full score")


async def _score(device: Device, ending: Action | None) -> Outcome:
    outcome = await device.score(ending)
    if outcome is None:
        raise _Unsound("it has no verifier")
    return outcome


def _require(condition: object, flaw: str) -> None:
    if not condition:
        raise _Unsound(flaw)
