import pytest

from clawtree.actors.device.catalogue import open_source
from clawtree.actors.device.settings import DeviceSettings
from clawtree.bench.gui_tasks.sources import load_named
from clawtree.core.devices import Action
from clawtree.core.errors import Fault
from tests.support.online import copies

DONE = Action("finish", text="success")


@pytest.fixture
async def phone(tmp_path):
    copy = copies.mobilegym(tmp_path)
    device = await open_source("mobilegym", DeviceSettings(["127.0.0.1:4173"], settle_s=0)).start(0)
    yield device, [task.device for task in load_named(f"mobilegym:{copy.folder}", 0, None)], copy.machine
    await device.close()


async def test_success_needs_the_goal_no_side_effect_and_the_agents_word(phone):
    device, (task, _), _ = phone
    goal = await device.reset(task)
    assert "note" in (await device.score(DONE)).detail
    await device.act(Action("type", text="hello"))
    endings = DONE, Action("answer", text="2"), Action("finish", text="failure"), None
    assert [(await device.score(ending)).score for ending in endings] == [1, 1, 0, 0]
    await device.act(Action("long_press", (1, 1)))
    outcome = await device.score(DONE)
    assert (outcome.score, outcome.checks) == (0, {"goal": 1, "clean": 0, "progress": 1})
    assert await device.reset(task) == goal
    assert (await device.score(DONE)).checks["goal"] == 0


async def test_actions_arrive_in_mobilegyms_words(phone):
    device, (task, _), machine = phone
    await device.reset(task)
    for action in Action("swipe", text="up"), Action("open", text="微信\ud83d"), Action("button", text="menu"):
        await device.act(action)
    for action in Action("right_click", (1, 1)), Action("type", text="x" * 9999):
        assert (await device.act(action)).refused
    swipe = {"point1": [16, 10], "point2": [16, 3]}
    assert machine.events() == [("SWIPE", swipe), ("AWAKE", {"value": "微信?"}), ("RECENT", {})]


async def test_a_failure_of_the_judge_or_the_browser_is_a_fault(phone):
    device, (task, broken), machine = phone
    await device.reset(broken)
    with pytest.raises(Fault, match="check_goals"):
        await device.score(DONE)
    await device.reset(task)
    machine.stop()
    for call in device.observe(), device.act(Action("wait")), device.score(DONE):
        with pytest.raises(Fault, match="closed"):
            await call
