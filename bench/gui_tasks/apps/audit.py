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
    stage: Stage
    detail: str
    fault: bool = False
    """The device or the page failed, so another try may pass."""


class _Unsound(Exception):
    pass


async def audit(device: Device, task: DeviceTask) -> Flaw | None:
    """The first flaw, if there is one. The task's `setup` may list `misses`, each in the form of its `solution`."""
    stage: Stage = "start"
    try:
        start = await _untouched(device, task)
        stage = "solution"
        actions = await device.solve()
        _require(actions, "it has no solution")
        assert actions
        *steps, ending = actions
        solved = await _score(device, ending)
        _require(solved.score == 1, f"the solution scores {solved.score:g}: {solved.detail}")
        too_many = task.max_steps and len(steps) + (ending.kind == "answer") > task.max_steps
        _require(not too_many, f"the solution takes {len(actions)} actions, and the limit is {task.max_steps}")
        stage = "near_miss"
        for answer in _wrong_answers(ending):
            await _falls_short(device, answer, f"the answer `{answer.text}`" if answer else "no answer")
        stage = "reset"
        # `in_place` has an app use its own reset(), where it would be loaded afresh.
        again = await _untouched(device, replace(task, setup={**task.setup, "in_place": True}))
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


async def _untouched(device: Device, task: DeviceTask) -> str:
    await device.reset(task)
    outcome = await _score(device, _DONE)
    _require(outcome.score == 0, f"it scores {outcome.score:g} untouched")
    return (await device.observe()).state


async def _near_misses(device: Device, task: DeviceTask, steps: Sequence[Action], ending: Action) -> None:
    if ending.kind != "answer":
        for action in steps[:-1]:
            await device.act(action)
        await _falls_short(device, ending, "the solution without its last action")
    for number, miss in enumerate(task.setup.get("misses", ()), 1):
        await device.reset(replace(task, setup={**task.setup, "solution": miss}))
        await _falls_short(device, (await device.solve() or [_DONE])[-1], f"near miss {number}")


def _wrong_answers(ending: Action) -> Iterator[Action | None]:
    """For a number: the next one, another digit, the other sign, and a list of guesses."""
    if ending.kind != "answer":
        return
    yield None
    text, wrong = ending.text, ["I do not know"]
    if re.search(r"\d", text):
        other = re.sub(r"\d+", lambda digits: str(int(digits[0]) + 1), text)
        wrong += [other, f"{text} or {other}"] if text.strip(" €$£%.,-0123456789") == "" else [other]
        if re.fullmatch(r"-?\d+(\.\d+)?", text) and float(text):
            wrong += [text[1:] if text.startswith("-") else f"-{text}", re.sub(r"\d", r"1\g<0>", text, count=1)]
        # Beside words, a number need not be what was asked.
        wrong = wrong[:1] if re.search(r"[^\W\d]{4}", text) else wrong
    else:
        wrong.append(f"not {text}")
    yield from (Action("answer", text=each) for each in wrong)


async def _falls_short(device: Device, ending: Action | None, attempt: str) -> None:
    _require((await _score(device, ending)).score < 1, f"{attempt} earns the full score")


async def _score(device: Device, ending: Action | None) -> Outcome:
    outcome = await device.score(ending)
    if outcome is None:
        raise _Unsound("it has no verifier")
    return outcome


def _require(condition: object, flaw: str) -> None:
    if not condition:
        raise _Unsound(flaw)
