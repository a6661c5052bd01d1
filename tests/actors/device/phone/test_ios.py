import pytest

from clawtree.actors.device.catalogue import open_source
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action
from clawtree.core.errors import Fault, InputError
from tests.support.device_suite import CHECKS, Subject, leased
from tests.support.phones.model import Phone
from tests.support.phones.servers import WebDriverAgent
from tests.support.phones.suite import WITH_TASKS, perform, stored_task


@pytest.fixture
def agent(tmp_path):
    Phone(tmp_path).wipe()
    return WebDriverAgent(Phone(tmp_path))


@pytest.fixture
async def subject(agent):
    async with agent.serving() as url:
        crash, revive = (lambda: setattr(agent, "down", True)), (lambda: setattr(agent, "down", False))
        yield Subject(DeviceSettings(addresses=[url], settle_s=0), stored_task("ios"), "Title", crash, revive)


@pytest.mark.parametrize("check", CHECKS)
async def test_as_a_device(check, subject):
    await check(subject)


@pytest.mark.parametrize("check", WITH_TASKS)
async def test_as_a_phone(check, subject, agent):
    await check(subject, agent.phone)


async def test_what_ios_lacks_is_refused_and_the_session_is_ended(subject, agent):
    async with leased(subject) as (pool, lease):
        lacking = [Action("command", text='["ls"]'), Action("button", text="menu"), Action("open", text="com.no.app")]
        assert all(effect.refused for effect in await perform(pool, lease, *lacking))
    assert agent.session is None


async def test_a_reset_unlocks_and_a_locked_screen_is_a_fault(subject, agent):
    agent.phone.change(quirks=["asleep"])
    async with leased(subject) as (pool, lease):
        await pool.observe(lease)
        agent.phone.change(quirks=["asleep"])
        with pytest.raises(Fault, match="locked"):
            await pool.observe(lease)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "names no server"),
        ({"addresses": ["127.0.0.1:port"]}, "no server's URL"),
        ({"addresses": ["ftp://127.0.0.1"]}, "no server's URL"),
        ({"addresses": ["127.0.0.1:1", "http://127.0.0.1:1/"], "spares": 1}, "leaves none of 1"),
    ],
)
def test_wrong_addresses(settings, message):
    with pytest.raises(InputError, match=message):
        open_source("ios", DeviceSettings(**settings))
