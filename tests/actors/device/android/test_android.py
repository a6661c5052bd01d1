"""Against a real adb server and real adbd processes. Only the programs in their shells are stand-ins."""

import asyncio
from dataclasses import replace

import pytest

from clawtree.actors.device.android import keyboard
from clawtree.actors.device.catalogue import open_source
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action
from clawtree.core.errors import Fault, InputError
from clawtree.core.sandboxing import File
from tests.support.adb import running_rig
from tests.support.commands import free_port, wait_until
from tests.support.device_suite import AWKWARD_TEXT, CHECKS, Subject, leased
from tests.support.phones.model import NOTES, USUAL_KEYBOARD
from tests.support.phones.suite import WITH_A_SHELL, perform, stored_task

pytestmark = pytest.mark.slow
FOCUS = Action("click", (90, 90))


@pytest.fixture(scope="module")
def rig():
    with running_rig() as rig:
        yield rig


@pytest.fixture
def phone(rig, monkeypatch):
    monkeypatch.setattr(keyboard, "PAUSE_S", 0)
    phone = rig.phones[rig.plug(0)]
    phone.wipe()
    return phone


@pytest.fixture
def subject(rig, phone):
    settings = DeviceSettings(addresses=[rig.plug(0)], adb=rig.address, settle_s=0)
    return Subject(settings, stored_task("android"), "Title", lambda: rig.unplug(rig.plug(0)), lambda: rig.plug(0))


def keyboards(phone):
    return phone.read()["keyboard"], phone.read()["keyboards"]


@pytest.mark.parametrize("check", CHECKS)
async def test_as_a_device(check, subject, phone):
    await check(subject)
    assert keyboards(phone) == (USUAL_KEYBOARD, [USUAL_KEYBOARD])


@pytest.mark.parametrize("check", WITH_A_SHELL)
async def test_as_a_phone(check, subject, phone):
    await check(subject, phone)


@pytest.mark.parametrize("lack", [{"packages": [NOTES]}, {"quirks": ["ime denied"]}])
async def test_without_adb_keyboard_ascii_is_typed_and_the_rest_refused(subject, phone, lack, caplog):
    phone.change(**lack)
    text = AWKWARD_TEXT.encode("ascii", "ignore").decode() + "% s"
    async with leased(subject) as (pool, lease):
        await perform(pool, lease, FOCUS, Action("type", text=text))
        effects = await perform(pool, lease, Action("type", text="é"), Action("type", text="a\n" * 900))
    assert all(effect.refused for effect in effects) and caplog.text.count("install ADB Keyboard") == 1
    assert phone.read()["draft"] == text


async def test_the_keyboard_is_restored_when_the_connection_ends_in_mid_word(rig, subject, phone):
    phone.change(quirks=["slow keyboard"])
    async with leased(subject) as (pool, lease):
        typing = asyncio.create_task(perform(pool, lease, Action("type", text="你好")))
        await asyncio.to_thread(wait_until, lambda: phone.events("broadcast"), 60)
        rig.server.disconnect(subject.settings.addresses[0])
        await asyncio.gather(typing, return_exceptions=True)
    wait_until(lambda: keyboards(phone) == (USUAL_KEYBOARD, [USUAL_KEYBOARD]), 60)
    rig.server.connect(subject.settings.addresses[0])


async def test_a_screen_that_never_rests_has_no_state_and_is_not_asked_again_at_once(subject, phone):
    phone.change(quirks=["never idle"])
    async with leased(subject) as (pool, lease):
        assert [(await pool.observe(lease)).state for _ in range(2)] == ["", ""]
        assert len(phone.events("tree")) == 1
        await perform(pool, lease, Action("button", text="home"))
        assert (await pool.score(lease, None)).score == 0
        await perform(pool, lease, Action("open", text="notes"))
        with pytest.raises(Fault, match="idle state"):
            await pool.score(lease, None)


async def test_a_reset_wakes_the_screen_and_a_dark_one_is_a_fault(subject, phone):
    phone.change(quirks=["asleep"])
    async with leased(replace(subject, settings=replace(subject.settings, ui_tree=False))) as (pool, lease):
        assert (await pool.observe(lease)).state == ""
        phone.change(quirks=["asleep"])
        with pytest.raises(Fault, match="screen is off"):
            await pool.observe(lease)


async def test_a_failing_check_scores_0_but_a_failing_verifier_is_a_fault(subject, phone):
    def checked_by(command):
        return replace(subject.task, setup={"checks": [{"name": "c", "run": command}]})

    async with leased(replace(subject, task=checked_by("cat /sdcard/absent"))) as (pool, lease):
        assert (await pool.score(lease, None)).score == 0
        await pool.reset(lease, checked_by("sqlite4 notes.db"))
        with pytest.raises(Fault, match="could not run"):
            await pool.score(lease, None)
    async with leased(replace(subject, task=checked_by("pm path com.example.notes"))) as (pool, lease):
        phone.change(quirks=["services down"])
        with pytest.raises(Fault, match="while its verifier ran"):
            await pool.score(lease, None)


async def test_failures_that_exit_with_0_are_faults(subject):
    async with leased(subject) as (pool, lease):
        with pytest.raises(Fault, match="INSTALL_PARSE_FAILED"):
            await pool.reset(lease, replace(subject.task, files={"notes.apk": File(b"junk")}))


async def test_one_phone_under_two_serials_is_lent_once(rig, subject):
    serials = [rig.plug(0), rig.plug(1)]
    for serial in serials:
        rig.phones[serial].change(serial="R58M123")
    phones = open_source("android", replace(subject.settings, addresses=[]))
    await (await phones.start(0)).close()
    with pytest.raises(Fault, match=f"same phone as {serials[0]}"):
        await phones.start(1)


def test_what_is_wrong_is_named_and_no_adb_server_is_started(subject):
    for change, message in [
        ({"addresses": ["R58M123"]}, r"no phone to use \(it has 127.0.0.1:6000"),
        ({"adb": f"127.0.0.1:{free_port()}"}, "adb start-server`"),
        ({"adb": "127.0.0.1:adb"}, "give HOST:PORT"),
        ({"emulator_image": "emulator"}, "give one of them"),
    ]:
        with pytest.raises(InputError, match=message):
            open_source("android", replace(subject.settings, **change))
