import pytest

from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action, DeviceTask
from clawtree.core.errors import Fault
from tests.support.device_suite import CHECKS, Subject, leased
from tests.support.phones.model import Phone
from tests.support.phones.servers import MobileWorld
from tests.support.phones.suite import ANY_PHONE, perform

TASK = DeviceTask("mobileworld", {"task": "SaveNote"})
SOLUTION = [
    Action("click", (90, 90)),
    Action("type", text="milk"),
    Action("click", (270, 180)),
    Action("answer", text="1"),
]


@pytest.fixture
def server(tmp_path):
    Phone(tmp_path).wipe()
    return MobileWorld(Phone(tmp_path))


@pytest.fixture
async def subject(server):
    async with server.serving() as url:
        crash, revive = (lambda: setattr(server, "down", True)), (lambda: setattr(server, "down", False))
        yield Subject(DeviceSettings(addresses=[url], settle_s=0), TASK, "Title", crash, revive, lambda: SOLUTION)


@pytest.mark.parametrize("check", CHECKS)
async def test_as_a_device(check, subject):
    await check(subject)


@pytest.mark.parametrize("check", ANY_PHONE)
async def test_as_a_phone(check, subject, server):
    await check(subject, server.phone)


async def test_the_goal_and_the_user_come_from_the_server_and_nothing_is_left_on_it(subject, server):
    async with leased(subject) as (pool, lease):
        assert await pool.reset(lease, TASK) == server.GOAL
        asked, menu = await perform(pool, lease, Action("ask", text="Which?"), Action("button", text="menu"))
        assert asked.reply == "You asked: Which?" and menu.refused
        await pool.observe(lease)
        await pool.observe(lease)
    assert server.task is None and len({name for _, name in server.phone.events("file")}) == 1


@pytest.mark.parametrize("score", [float("nan"), 2, "1"])
async def test_an_impossible_score_is_a_fault(subject, server, score):
    server.score = score
    async with leased(subject) as (pool, lease):
        with pytest.raises(Fault, match="score"):
            await pool.score(lease, None)


async def test_a_task_that_does_not_start_is_a_fault(subject):
    async with leased(subject) as (pool, lease):
        with pytest.raises(Fault, match="/task/init answered 500"):
            await pool.reset(lease, DeviceTask("mobileworld", {"task": "Unknown"}))
