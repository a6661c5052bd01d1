"""What every back end must do. Each of `CHECKS` takes a `Subject`, and reaches it through a real pool."""

import io
from collections.abc import Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest
from PIL import Image

from clawtree.actors.device.pool import DevicePool
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action, DeviceTask
from clawtree.core.errors import Fault

AWKWARD_TEXT = "a b  'c' \"d\" $(touch /tmp/x) `e` ;&|<>*?#~\\ 100%s %d -n 你好，é😀"  # noqa: RUF001


@dataclass
class Subject:
    settings: DeviceSettings
    """For exactly one device."""
    task: DeviceTask
    """It has a verifier, and starts on a screen with an empty text field."""
    field: str
    """That field's label. What is typed into it must show among the elements."""
    crash: Callable[[], object]
    revive: Callable[[], object] = lambda: None
    """For a device that its source cannot start again."""
    solution: Callable[[], Sequence[Action]] | None = None
    """For a back end without reference solutions."""


@asynccontextmanager
async def leased(subject):
    pool = DevicePool(subject.settings)
    try:
        lease = await pool.lease(subject.task.kind, "test")
        await pool.reset(lease, subject.task)
        yield pool, lease
    finally:
        await pool.close()


async def centre_of(pool, lease, label):
    left, top, right, bottom = next(each.box for each in await pool.elements(lease) if each.text == label)
    return (left + right) // 2, (top + bottom) // 2


async def check_the_screen(subject):
    async with leased(subject) as (pool, lease):
        screen, again = await pool.observe(lease), await pool.observe(lease)
        image = Image.open(io.BytesIO(screen.png)).convert("L")
        assert image.size == (screen.width, screen.height)
        assert image.getextrema()[0] < image.getextrema()[1]
        assert screen.state == again.state and 0 <= screen.status_bar < screen.height / 5
        x, y = await centre_of(pool, lease, subject.field)
        assert 0 < x < screen.width and 0 < y < screen.height


async def check_scores_0_untouched_1_solved_and_0_after_reset(subject):
    async with leased(subject) as (pool, lease):
        start = await pool.observe(lease)
        assert (await pool.score(lease, None)).score == 0
        await pool.reset(lease, subject.task)
        solved = await pool.solve(lease)
        if solved:
            assert (await pool.score(lease, solved[-1])).score == 1
        await pool.reset(lease, subject.task)
        assert (await pool.observe(lease)).state == start.state
        *actions, ending = solved or subject.solution()
        for step, action in enumerate(actions):
            assert not (await pool.act(lease, step, action)).refused
        end = await pool.observe(lease)
        assert end.png != start.png and (end.state != start.state or not start.state)
        assert (await pool.score(lease, ending)).score == 1
        await pool.reset(lease, subject.task)
        assert (await pool.score(lease, None)).score == 0


async def check_any_text_is_typed_once(subject):
    async with leased(subject) as (pool, lease):
        await pool.act(lease, 0, Action("click", await centre_of(pool, lease, subject.field)))
        for step, text in [(1, ""), (2, AWKWARD_TEXT), (2, AWKWARD_TEXT)]:
            assert not (await pool.act(lease, step, Action("type", text=text))).refused
        assert AWKWARD_TEXT in [element.text for element in await pool.elements(lease)]


async def check_mistakes_are_refused_and_no_fault(subject):
    async with leased(subject) as (pool, lease):
        screen = await pool.observe(lease)
        mistakes = [
            Action("click"),
            Action("click", (screen.width, 1)),
            Action("long_press", (1, -1)),
            Action("drag", (1, 1)),
            Action("swipe", text="sideways"),
            Action("keys", text="ctrl+nonsense"),
            Action("button", text="eject"),
            Action("open", text="No Such App; reboot"),
            Action("link", text="--help"),
            Action("command", text="not JSON"),
        ]
        for step, action in enumerate(mistakes):
            assert (await pool.act(lease, step, action)).refused, action
        assert (await pool.observe(lease)).state == screen.state


async def check_a_crash_is_a_fault_and_the_device_comes_back(subject):
    async with leased(subject) as (pool, lease):
        await pool.observe(lease)
        subject.crash()
        with pytest.raises(Fault):
            await pool.observe(lease)
        subject.revive()
        with pytest.raises(Fault):
            await pool.score(lease, None)
        await pool.release(lease)
        lease = await pool.lease(subject.task.kind, "test")
        await pool.reset(lease, subject.task)
        assert (await pool.score(lease, None)).score == 0
        assert (await pool.counts())["restarts"] >= 1


CHECKS = [check for name, check in list(globals().items()) if name.startswith("check_")]
