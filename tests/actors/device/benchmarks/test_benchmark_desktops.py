"""The contract of OSWorld-Verified, MacAgentBench and MyPCBench."""

import asyncio
import dataclasses
import os
import signal
from pathlib import Path

import psutil
import pytest

from clawtree.actors.device.catalogue import open_source
from clawtree.actors.device.settings import DeviceSettings
from clawtree.bench.gui_tasks.sources import load_named
from clawtree.core.devices import Action, Effect
from clawtree.core.errors import Fault, InputError
from tests.support.online import copies
from tests.support.online.machine import SIZE

DONE, GAVE_UP = Action("finish", text="success"), Action("finish", text="failure")
ALL = ["osworld-verified", "macagentbench", "mypcbench"]


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for name in ("OPENAI_API_KEY", "CLAWTREE_GUEST_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
async def desktop(request, tmp_path):
    name = request.param
    copy = getattr(copies, name.replace("-", "_"))(tmp_path)
    tasks = [task.device for task in load_named(f"{name}:{copy.folder}", 0, None)]
    addresses = [str(copy.folder / "config.yaml")] if name == "macagentbench" else []
    device = await open_source(tasks[0].kind, DeviceSettings(addresses, settle_s=0, timeout_s=120)).start(0)
    yield device, tasks, copy.machine
    await device.close()


def on(*names):
    return pytest.mark.parametrize("desktop", names, indirect=True)


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.05)


def driver_of(machine):
    drivers = (each for each in psutil.Process().children() if each.status() != psutil.STATUS_ZOMBIE)
    return next(each for each in drivers if each.cwd() == str(machine.folder.with_name("copy"))).children()[0]


@on(*ALL)
async def test_a_task_scores_0_at_its_start_1_when_done_and_0_after_a_reset(desktop):
    device, (task, *_), machine = desktop
    assert await device.health()
    assert await device.reset(task) == copies.GOAL
    screen = await device.observe()
    assert (screen.width, screen.height) == SIZE
    assert (await device.score(DONE)).score == 0
    await device.reset(task)
    for action in Action("type", text="hello"), Action("button", text="enter"):
        assert await device.act(action) == Effect()
    assert (await device.score(DONE)).score == 1
    await device.reset(task)
    assert (await device.score(None)).score == 0
    await device.close()
    assert not machine.has("running")


@on("osworld-verified", "macagentbench")
async def test_actions_reach_the_guest_and_text_stays_data(desktop):
    device, (task, *_), machine = desktop
    await device.reset(task)
    text = "'); import os; {0} \\\"<b>\n$(x)"
    for action in (
        Action("right_click", (3, 4)),
        Action("drag", (1, 2), (5, 6)),
        Action("swipe", text="up"),
        Action("keys", text="Cmd+Page_Down"),
        Action("type", text=text),
    ):
        assert await device.act(action) == Effect()
    chord = ("hotkey", "command" if task.kind == "macagentbench" else "win", "pagedown")
    moves = [("rightClick", 3, 4), ("moveTo", 1, 2), ("dragTo", 5, 6), ("moveTo", 16, 10), ("scroll", -5), chord]
    assert machine.events()[:6] == moves
    assert machine.typed() == text
    before = machine.events()
    for action in (
        Action("keys", text="ctrl+x');y"),
        Action("open", text="Files"),
        Action("click", (99, 1)),
        Action("type", text="x" * 9999),
    ):
        assert (await device.act(action)).refused
    assert machine.events() == before


@on(*ALL)
async def test_a_failure_of_the_evaluator_or_the_guest_is_a_fault(desktop):
    device, (task, broken, *_), machine = desktop
    await device.reset(broken)
    with pytest.raises(Fault, match="`score` failed"):
        await device.score(DONE)
    await device.reset(task)
    await device.observe()
    machine.switch("jammed")
    with pytest.raises(Fault, match="no display"):
        await device.act(Action("click", (1, 1)))
    machine.stop()
    for call in device.observe(), device.act(Action("click", (1, 1))), device.score(DONE):
        with pytest.raises(Fault):
            await call


@on("osworld-verified")
async def test_only_giving_up_passes_an_impossible_task(desktop):
    device, (*_, impossible), _ = desktop
    for ending, score in (GAVE_UP, 1), (DONE, 0), (None, 0):
        await device.reset(impossible)
        assert (await device.score(ending)).score == score


@on("osworld-verified", "macagentbench")
async def test_an_evaluator_that_trips_over_an_unsolved_attempt_gives_0_while_the_guest_answers(desktop):
    device, (_, _, task, *_), machine = desktop
    await device.reset(task)
    outcome = await device.score(DONE)
    assert outcome.score == 0 and "Error" in outcome.detail
    machine.switch("cut off") if task.kind == "macagentbench" else machine.stop()
    with pytest.raises(Fault):
        await device.score(DONE)


@on("osworld-verified")
async def test_a_set_up_that_osworld_gives_up_on_is_a_fault(desktop):
    device, (task, *_), _ = desktop
    with pytest.raises(Fault, match="five times"):
        await device.reset(
            dataclasses.replace(task, setup=task.setup | {"task": task.setup["task"] | {"unreachable": 1}})
        )


@on("osworld-verified")
@pytest.mark.parametrize("killed", [False, True])
async def test_a_machine_that_is_still_booting_is_stopped(desktop, killed):
    device, (task, *_), machine = desktop
    Path(task.setup["checkout"], "endless boot").touch()
    reset = asyncio.create_task(device.reset(task))
    await until(lambda: machine.has("running"))
    reset.cancel()
    if killed:
        device._driver._process._transport.get_pipe_transport(1).close()
    else:
        await device.close()
    await until(lambda: not machine.has("running"))


@on("mypcbench")
async def test_mypcbench_gives_partial_credit_and_needs_its_judge(desktop):
    device, (task, *_), machine = desktop
    await device.reset(task)
    await device.act(Action("type", text="hello"))
    outcome = await device.score(Action("answer", text="Typed."))
    assert (outcome.score, outcome.checks) == (0.75, {"rubric/R1": 1, "rubric/R2": 0, "perfect": 0})
    machine.switch("no key")
    with pytest.raises(Fault, match="GEMINI_API_KEY"):
        await device.score(DONE)


@on("mypcbench")
async def test_a_driver_that_hangs_or_dies_is_a_fault(desktop):
    device, (task, *_), machine = desktop
    await device.reset(task)
    driver = driver_of(machine)
    driver.suspend()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(device.observe(), 0.1)
    assert not await device.health()
    with pytest.raises(Fault, match="never ended"):
        await device.act(Action("wait"))
    driver.resume()
    await device.close()
    assert not machine.has("running")

    device = await open_source("mypcbench", DeviceSettings(settle_s=0)).start(0)
    await device.reset(task)
    os.kill(driver_of(machine).pid, signal.SIGKILL)
    with pytest.raises(Fault, match="ended its process"):
        await device.observe()
    await device.close()


@on("mypcbench")
async def test_a_driver_stops_its_machine_when_its_owner_is_killed_with_its_children(desktop):
    device, (task, *_), machine = desktop
    await device.reset(task)
    driver_of(machine).parent().kill()
    device._driver._process.stdin.close()
    await until(lambda: not machine.has("running"))


@on("mypcbench")
@pytest.mark.parametrize("guest_key", ["limited", "none"])
async def test_the_users_own_key_stays_out_of_the_guest(desktop, monkeypatch, guest_key):
    device, (task, *_), machine = desktop
    monkeypatch.setenv("OPENAI_API_KEY", "precious")
    with pytest.raises(InputError, match="CLAWTREE_GUEST_KEY"):
        open_source("mypcbench", DeviceSettings())
    monkeypatch.setenv("CLAWTREE_GUEST_KEY", guest_key)
    await device.reset(task)
    assert ((machine.folder / "key").read_text() if machine.has("key") else "none") == guest_key


async def test_a_macs_ports_are_published_on_loopback_only(tmp_path, monkeypatch):
    monkeypatch.delenv("CLAWTREE_BENCHMARKS", raising=False)
    copy = copies.macagentbench(tmp_path)
    script = 'echo run -p 5901:5901 \\\n -p "$2":10022 -e A=0.0.0.0:1 > "$(dirname "${BASH_SOURCE[0]}")/ran"\n'
    ran = copy.write("launcher/docker/start_container_linux.sh", script).with_name("ran")
    task = load_named(f"macagentbench:{copy.folder}", 0, None)[0].device
    device = await open_source(task.kind, DeviceSettings([str(copy.folder / "config.yaml")], settle_s=0)).start(0)
    await device.reset(task)
    await device.close()
    assert ran.read_text() == "run -p 127.0.0.1::5901 -p 127.0.0.1:50922:10022 -e A=0.0.0.0:1\n"


def test_two_macs_cannot_share_a_container_or_a_port(tmp_path):
    (tmp_path / "a").write_text("\ufeffdocker_name: one\r\n")
    settings = DeviceSettings([f"{tmp_path}/a", f"{tmp_path}/b"])
    for text, words in ("docker_name: one\nport: 2", "container one"), ("docker_name: two", "port"), ("[", "YAML"):
        (tmp_path / "b").write_text(text)
        with pytest.raises(InputError, match=words):
            open_source("macagentbench", settings)
    (tmp_path / "b").write_text("docker_name: two\nport: 2")
    assert open_source("macagentbench", settings).capacity == 2


@pytest.mark.parametrize(
    ("kind", "addresses", "capacity"),
    [
        ("osworld", [], None),
        ("osworld", ["docker:Ubuntu.qcow2"], None),
        ("osworld", ["VMware:a.vmx", "vmware:b.vmx", "vmware:a.vmx"], 2),
        ("mypcbench", ["qemu:~nonesuch/pc.qcow2"], 1),
        ("androidworld", ["127.0.0.1:1", "http://127.0.0.1:1/", "127.0.0.1:2"], 2),
    ],
)
def test_the_addresses_set_the_number_of_devices(kind, addresses, capacity):
    assert open_source(kind, DeviceSettings(addresses)).capacity == capacity


@pytest.mark.parametrize(
    ("kind", "addresses", "words"),
    [
        ("osworld", ["http://127.0.0.1:5000"], "give PROVIDER"),
        ("mypcbench", ["docker", "qemu"], "takes one"),
        ("macagentbench", [], "no configuration file"),
        ("macagentbench", ["~nonesuch/nowhere.yaml"], "does not exist"),
        ("androidworld", [], "devices.addresses=http"),
        ("mobilegym", ["127.0.0.1:port"], "no server"),
    ],
)
def test_wrong_addresses_are_refused(kind, addresses, words):
    with pytest.raises(InputError, match=words):
        open_source(kind, DeviceSettings(addresses))
