import os
from pathlib import Path

import pytest

from clawtree.actors.device.catalogue import open_source
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action
from clawtree.core.errors import InputError
from tests.support.device_suite import CHECKS, Subject, leased
from tests.support.phones import shell
from tests.support.phones.model import Phone
from tests.support.phones.suite import WITH_A_SHELL, perform, stored_task


@pytest.fixture
def phone(tmp_path, monkeypatch):
    stand_in, phone = Path(shell.__file__).with_name("hdc.py"), Phone(tmp_path / "phones/FMR0223C13000649")
    (tmp_path / "hdc").write_text(f'#!/bin/sh\nexec /usr/bin/python3 -BS "{stand_in}" "$@"\n')
    (tmp_path / "hdc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("STAND_IN_PHONES", str(tmp_path / "phones"))
    phone.wipe()
    shell.furnish(phone.folder)
    return phone


@pytest.fixture
def subject(phone):
    cable = Path(phone.folder, "unplugged")
    return Subject(DeviceSettings(settle_s=0), stored_task("harmony"), "Title", cable.touch, cable.unlink)


@pytest.mark.parametrize("check", CHECKS)
async def test_as_a_device(check, subject):
    await check(subject)


@pytest.mark.slow
@pytest.mark.parametrize("check", WITH_A_SHELL)
async def test_as_a_phone(check, subject, phone):
    await check(subject, phone)


async def test_the_screens_edge_can_be_touched(subject, phone):
    async with leased(subject) as (pool, lease):
        await perform(pool, lease, Action("click", (0, 0)))
    assert phone.events("tap") == [["tap", 1, 1]]


def test_what_is_missing_is_named(subject, monkeypatch):
    subject.crash()
    with pytest.raises(InputError, match="hdc has no phone"):
        open_source("harmony", DeviceSettings())
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="not on PATH"):
        open_source("harmony", DeviceSettings())
