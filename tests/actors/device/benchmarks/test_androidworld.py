import io
import socket
import subprocess

import numpy as np
import pytest
from PIL import Image
from starlette.applications import Starlette
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from clawtree.actors.device.benchmarks.androidworld import _decode_screen
from clawtree.actors.device.catalogue import open_source
from clawtree.actors.device.settings import DeviceSettings
from clawtree.bench.gui_tasks.sources import load_named
from clawtree.core.devices import Action, Effect
from clawtree.core.errors import Fault
from tests.support.online.androidworld import PIXELS
from tests.support.online.copies import Copy
from tests.support.proxy import running_app

DONE = Action("finish", text="success")
WIFI = next(task.device for task in load_named("androidworld", 0, None) if task.id == "SystemWifiTurnOn")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    copy = Copy(tmp_path_factory.mktemp("androidworld"), "androidworld")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = subprocess.Popen([copy.python, str(listener.fileno())], cwd=copy.folder, pass_fds=[listener.fileno()])
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    yield open_source("androidworld", DeviceSettings([address], settle_s=0)), copy.machine
    process.kill()
    process.wait()


@pytest.fixture
async def phone(server):
    source, machine = server
    machine.boot()
    device = await source.start(0)
    assert await device.health()
    assert await device.reset(WIFI) == "Turn wifi on."
    yield device, machine
    await device.close()


async def test_a_task_scores_0_at_its_start_1_when_done_and_0_after_a_reset(phone):
    device, _ = phone
    assert (await device.score(DONE)).score == 0
    await device.act(Action("click", (5, 5)))
    assert (await device.score(DONE)).score == 1
    unended = await device.score(None)
    assert (unended.score, unended.checks) == (0, {"state": 1})
    await device.reset(WIFI)
    assert (await device.score(DONE)).score == 0


async def test_a_task_that_a_killed_run_left_open_starts_again(phone, server):
    successor = await server[0].start(0)
    assert await successor.reset(WIFI) == "Turn wifi on."
    await successor.close()


async def test_the_screenshot_has_the_servers_pixels(phone):
    screen = await phone[0].observe()
    assert np.array(Image.open(io.BytesIO(screen.png))).tolist() == PIXELS


@pytest.mark.parametrize("reply", [b"", b"<html>", b'{"pixels":[]}', b'{"pixels":[[[1,2,3],[4,5,6]],[[1,2,3]]]}'])
def test_a_damaged_screenshot_is_a_fault(reply):
    with pytest.raises(Fault, match="screenshot"):
        _decode_screen(reply)


async def test_actions_arrive_and_no_text_can_reach_the_phones_shell(phone):
    device, machine = phone
    for action in (
        Action("swipe", text="up"),
        Action("drag", (20, 5), (2, 6)),
        Action("button", text="back"),
        Action("open", text="Simple Calendar Pro"),
        Action("type", text="caf\u00e9\uff1bx"),
    ):
        assert await device.act(action) == Effect()
    await device.observe()
    for action in (
        *(Action("open", text=name) for name in ("a;b", "Nonesuch", "com.android.dialer 99999")),
        Action("keys", text="ctrl+a"),
        Action("type", text="a " * 400),
        Action("click", (2**40, 1)),
    ):
        assert (await device.act(action)).refused
    await device.score(Action("answer", text='3 "$(x)`y`\\'))
    assert [event for (event,) in machine.events()] == [
        {"action_type": "scroll", "direction": "down"},
        {"action_type": "scroll", "direction": "right"},
        {"action_type": "navigate_back"},
        {"action_type": "open_app", "app_name": "Simple Calendar Pro"},
        {"action_type": "input_text", "text": "cafe;x"},
        {"action_type": "answer", "text": "3 '(x)'y'"},
    ]


async def test_a_dead_emulator_is_a_fault(phone):
    device, machine = phone
    machine.stop()
    for call in device.observe(), device.act(Action("open", text="Clock")), device.score(DONE), device.reset(WIFI):
        with pytest.raises(Fault, match="answered 500"):
            await call


async def test_a_server_that_is_gone_is_unhealthy():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        device = await open_source("androidworld", DeviceSettings([f"127.0.0.1:{closed.getsockname()[1]}"])).start(0)
        assert not await device.health()
        await device.close()


async def test_a_gateways_sign_in_page_is_not_taken_for_the_server():
    async def gateway(request):
        return Response() if request.url.path == "/sign-in" else RedirectResponse("/sign-in", 302)

    async with running_app(Starlette(routes=[Route("/{path:path}", gateway, methods=["GET", "POST"])])) as port:
        device = await open_source("androidworld", DeviceSettings([f"127.0.0.1:{port}"], settle_s=0)).start(0)
        with pytest.raises(Fault, match="answered 302"):
            await device.reset(WIFI)
