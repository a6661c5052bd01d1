import psutil
import pytest

from clawtree.actors.device.catalogue import open_source
from clawtree.actors.device.desktop.xdotool import refusal
from clawtree.actors.device.settings import DeviceSettings
from clawtree.bench.gui_tasks.apps.audit import audit
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.devices import Action
from tests.support.crashes import crash_of
from tests.support.device_suite import CHECKS, Subject

DELETE, RENAME, WRITE, READ = (task.device for task in load_tasks("desktop:heldout", limit=4))


@pytest.fixture
async def desktop():
    source = open_source("desktop", DeviceSettings())
    device = await source.start(0)
    yield device
    await device.close()
    await source.close()


@pytest.mark.slow
async def test_each_family_passes_the_audit(desktop):
    assert [await audit(desktop, task) for task in (DELETE, RENAME, WRITE, READ)] == [None] * 4


async def test_the_terminal_is_in_a_sandbox_whose_processes_end_before_the_verifier(desktop, tmp_path):
    earlier = set(psutil.Process().children(recursive=True))
    await desktop.reset(DELETE)
    (tmp_path / "mine").touch()
    victim = DELETE.setup["solution"][0]["id"]
    alone = f"[ ! -e {tmp_path}/mine ] && [ $(grep -c : /proc/net/dev) = 1 ] && ! ls /proc/*/exe -l | grep -q Xvfb"
    await desktop.act(Action("type", text=f"sleep 987 & {alone} && rm {victim}\n"))

    def sleeping():
        return any(each.name() == "sleep" for each in set(psutil.Process().children(recursive=True)) - earlier)

    assert sleeping()
    assert (await desktop.score(None)).score == 1
    assert not sleeping()


def test_input_that_would_crash_xdotool_or_pass_the_deadline_is_refused():
    assert refusal(Action("keys", text="+".join("abcdefghijklmnopqrstuvwxyz")))
    assert refusal(Action("type", text="".join(map(chr, range(0x4E00, 0x4E00 + 4000)))))
    assert not refusal(Action("keys", text="ctrl+alt+shift+t"))


@pytest.mark.slow
@pytest.mark.parametrize("check", CHECKS)
async def test_the_device_contract(check):
    await check(Subject(DeviceSettings(count=1), DELETE, "Search", crash_of("Xvfb")))
