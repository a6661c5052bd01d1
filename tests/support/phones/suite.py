"""What every phone must do besides. Each check takes a `Subject` and the stand-in `Phone` behind it."""

from pathlib import Path

import pytest

from clawtree.bench.gui_tasks.phone import tasks as phone_tasks
from clawtree.core.devices import Action
from clawtree.core.errors import Fault
from tests.support.device_suite import leased
from tests.support.phones.model import NOTES, STATUS_BAR

FIXTURES = Path(__file__).parents[2] / "fixtures/phone-tasks-v1"


def stored_task(kind, index=0):
    return phone_tasks.read(FIXTURES / f"{kind}.yaml", 0, None)[index].device


async def perform(pool, lease, *actions):
    return [await pool.act(lease, hash(action), action) for action in actions]


async def check_gestures_land_where_they_were_aimed(subject, phone):
    async with leased(subject) as (pool, lease):
        await perform(
            pool,
            lease,
            Action("double_click", (90, 600)),
            Action("long_press", (120, 630)),
            Action("drag", (30, 300), (300, 450)),
            Action("swipe", text="up"),
            Action("type", text="\n"),
            Action("button", text="back"),
            Action("button", text="home"),
        )
    *touches, swipe = phone.events("tap", "hold", "slide")
    assert touches == [["tap", 90, 600], ["tap", 90, 600], ["hold", 120, 630], ["slide", 30, 300, 300, 450]]
    assert swipe[:4] == ["slide", 180, 390, 180] and swipe[4] < 300
    assert phone.events("key") == [["key", "enter"], ["key", "back"], ["key", "home"]]


async def check_the_size_is_read_anew_after_a_rotation(subject, phone):
    async with leased(subject) as (pool, lease):
        await pool.observe(lease)
        phone.change(size=[780, 360])
        screen = await pool.observe(lease)
        inside, outside = await perform(pool, lease, Action("click", (750, 330)), Action("click", (330, 750)))
    assert (screen.width, screen.height, screen.app) == (780, 360, NOTES) and screen.status_bar >= STATUS_BAR
    assert outside.refused and not inside.refused
    assert phone.events("tap") == [["tap", 750, 330]]


async def check_a_failed_screenshot_is_a_fault(subject, phone):
    for quirk in ("no screenshot", "cut screenshot"):
        async with leased(subject) as (pool, lease):
            await pool.observe(lease)
            phone.change(quirks=[quirk])
            with pytest.raises(Fault, match=r"(?i)screen(shot|Cap)"):
                await pool.observe(lease)
        phone.change(quirks=[])


async def check_a_screen_seen_before_costs_no_tree(subject, phone):
    async with leased(subject) as (pool, lease):
        first = await pool.observe(lease)
        assert [element.text for element in await pool.elements(lease)] == ["Title", "Save"]
        await perform(pool, lease, Action("button", text="home"))
        home = await pool.observe(lease)
        await perform(pool, lease, Action("open", text=NOTES))
        again = await pool.observe(lease)
    assert first.state == again.state != home.state and first.png != again.png
    assert len(phone.events("tree")) == 2


async def check_links(subject, phone):
    url = "notes://new?title=a b&c='$(d)'"
    async with leased(subject) as (pool, lease):
        known, unknown = await perform(pool, lease, Action("link", text=url), Action("link", text="nobody://x"))
    assert unknown.refused and not known.refused
    assert phone.events("link") == [["link", url]]


async def check_commands_and_chords(subject, phone):
    async with leased(subject) as (pool, lease):
        commands = [Action("command", text=text) for text in ('["echo", "a; echo $HOME"]', '["eval", "echo b"]')]
        echo, builtin, *_ = await perform(pool, lease, *commands, Action("keys", text="Control+A"))
    assert echo.reply == "a; echo $HOME" and builtin.reply.startswith("exit code 127")
    assert phone.events("key") == [["key", "ctrl+a"]]


async def check_an_app_is_installed_once_and_commands_verify(subject, phone):
    task = stored_task(subject.task.kind, 1)
    async with leased(subject) as (pool, lease):
        await pool.reset(lease, task)
        wrong, right = [await pool.score(lease, Action("answer", text=text)) for text in ("2 or 3", " Two.")]
    assert phone.events("install") == [["install", "notes 1\n"]]
    assert (wrong.score, wrong.checks) == (0, {"list-kept": 1, "answer-2": 0}) and right.score == 1


ANY_PHONE = [
    check_gestures_land_where_they_were_aimed,
    check_the_size_is_read_anew_after_a_rotation,
    check_a_failed_screenshot_is_a_fault,
]
WITH_TASKS = [*ANY_PHONE, check_a_screen_seen_before_costs_no_tree, check_links]
WITH_A_SHELL = [*WITH_TASKS, check_commands_and_chords, check_an_app_is_installed_once_and_commands_verify]
