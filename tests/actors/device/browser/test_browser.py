import os
import socket
import threading
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
import pytest_asyncio

from clawtree.actors.device.browser import chromium
from clawtree.actors.device.catalogue import open_source
from clawtree.actors.device.settings import DeviceSettings
from clawtree.bench.gui_tasks.apps.app import AppTask, answer_is, equals, on_device, tap
from clawtree.bench.gui_tasks.apps.audit import audit
from clawtree.bench.gui_tasks.apps.tasks import opening
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.devices import Action, DeviceTask
from clawtree.core.errors import Fault, InputError
from tests.support.crashes import crash_of
from tests.support.device_suite import CHECKS, Subject
from tests.support.paths import FIXTURES
from tests.support.tiers import long_except

pytestmark = pytest.mark.asyncio(loop_scope="module")
FIXTURE = FIXTURES / "app-v1"
LAMPS = (FIXTURE / "lamps/index.html").read_text()
HALL = AppTask("", [equals("on", "lamps[0].on", True)], tap("hall"), changes=["lamps.hall.on"])
FAMILIES = {task.metadata["category"]: task.device for task in reversed(list(load_tasks("apps:heldout", limit=13)))}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browsers():
    source = open_source("browser", DeviceSettings())
    yield source
    await source.close()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser(browsers):
    return await browsers.start(0)


def lamps(task=HALL, extra=""):
    return on_device("lamps", (LAMPS + extra).encode(), (360, 400), task)


def apart(process):
    with suppress(OSError, psutil.Error):
        return "chrom" in process.name() and os.readlink(f"/proc/{process.pid}/ns/net") != os.readlink(
            "/proc/self/ns/net"
        )


async def click(browser, text):
    left, top, right, bottom = next(each.box for each in await browser.elements() if each.text.startswith(text))
    return await browser.act(Action("click", ((left + right) // 2, (top + bottom) // 2)))


async def test_the_families_below_are_all_that_there_are():
    assert set(FAMILIES) == {task.metadata["category"] for task in load_tasks("apps:heldout")}


@pytest.mark.parametrize("family", long_except(FAMILIES, "trains-book"))
async def test_a_family_passes_the_audit(browser, family):
    assert await audit(browser, FAMILIES[family]) is None


@pytest.mark.parametrize(
    ("task", "detail"),
    [
        (replace(HALL, solution=tap("hall", "note")), "without its last action"),
        (replace(HALL, changes=None, misses=[tap("desk", "hall")]), "near miss 1"),
        (
            AppTask("", [answer_is(9) | {"op": "contains", "extract": None}], [{"action": "finish", "answer": 9}]),
            "or 10",
        ),
    ],
)
async def test_the_audit_finds_a_loose_verifier(browser, task, detail):
    flaw = await audit(browser, lamps(task))
    assert flaw.stage == "near_miss" and detail in flaw.detail


async def test_equal_states_give_equal_pixels_and_digests(browser):
    async def after(*actions):
        await browser.reset(FAMILIES["contacts-add"])
        for action in actions:
            await (click(browser, action) if isinstance(action, str) else browser.act(action))
        screen = await browser.observe()
        return screen.png, screen.state

    start, focused = await after(), await after("Search")
    assert start == await after("Add", Action("button", text="back"))
    assert focused == await after("Search", Action("wait"))
    others = [focused, await after("Search", Action("type", text="a")), await after(Action("swipe", text="up"))]
    assert all(len(set(side)) == 4 for side in zip(start, *others, strict=True))
    assert await after(Action("drag", (200, 700), (200, 0))) == await after(*[Action("swipe", text="up")] * 2)


async def test_a_solution_scrolls_to_what_is_out_of_sight(browser):
    await browser.reset(lamps(extra="<style>#lamps { margin-top: 900px }</style>"))
    *swipes, press, ending = await browser.solve()
    assert {each.text for each in swipes} == {"up"} and press.kind == "click"
    assert (await browser.score(ending)).score == 1


async def test_a_page_can_end_the_episode_and_keeps_nothing_for_the_next(browser):
    script = "onclick = () => { state.meta = {finished: true}; localStorage.seen = 1 }"
    task = lamps(extra=f"<script>{script}; if (localStorage.seen) document.write('<p>Seen')</script>")
    await browser.reset(task)
    assert (await click(browser, "hall")).done
    await browser.reset(task)
    assert "Seen" not in [each.text for each in await browser.elements()]


@pytest.mark.parametrize("script", ["close()", "location = 'about:blank'", "__ENV__.step = () => missing"])
async def test_an_agent_cannot_escape_its_score_through_an_apps_slip(browser, script):
    await browser.reset(lamps(extra=f"<script>onclick = () => {{ {script} }}</script>"))
    await click(browser, "desk")
    await browser.act(Action("button", text="back"))
    assert (await browser.score(None)).detail == "changed lamps.desk.on"


async def test_each_episode_has_its_own_clipboard(browser):
    async def note_after(*words):
        await browser.reset(lamps())
        await click(browser, "Note")
        for word in words:
            await browser.act(Action("keys" if "+" in word else "type", text=word))
        return (await browser.site.snapshot()).state["note"]

    assert await note_after("é ", "ctrl+a", "ctrl+x", "ctrl+v", "ctrl+v") == "é é "
    assert await note_after("ctrl+v") == ""


@pytest.mark.slow
async def test_a_wrong_ticket_and_a_reply_to_other_mail_earn_nothing(browser):
    for task in (FAMILIES["trains-book"], FAMILIES["mail-reply"]):
        await browser.reset(replace(task, setup=task.setup | {"solution": task.setup["misses"][0]}))
        assert (await browser.score((await browser.solve())[-1])).score == 0


async def test_a_task_without_setup_leaves_the_page_as_it_is(browser):
    await browser.reset(opening("contacts"))
    assert not (await browser.act(Action("open", text="Trains"))).refused
    await click(browser, "Account")
    before = await browser.observe()
    await browser.reset(DeviceTask("browser", judged=True))
    assert await browser.observe() == before and before.app == "trains"
    assert await browser.score(None) is None


async def test_miniwob_gives_its_goal_and_its_raw_reward(browser):
    task = load_tasks("miniwob:click-button")[1].device
    goal = await browser.reset(task)
    start = await browser.observe()
    assert (await browser.score(None)).score == 0 and (start.width, start.height) == (160, 210)
    assert (await click(browser, goal.split('"')[1])).done
    assert (await browser.score(None)).score == 1
    assert await browser.reset(task) == goal and await browser.observe() == start


async def test_miniwobs_list_of_options_opens_on_the_screen(browser):
    goal = await browser.reset(load_tasks("miniwob:choose-list")[0].device)
    await browser.act(Action("click", (40, 68)))
    await click(browser, goal.removeprefix("Select ").partition(" from")[0])
    await click(browser, "Submit")
    assert (await browser.score(None)).score == 1


async def test_miniwobs_suggestions_are_on_the_next_screen(browser):
    await browser.reset(load_tasks("miniwob:use-autocomplete")[0].device)
    await browser.act(Action("keys", text="tab"))
    await browser.act(Action("type", text="Fi"))
    assert "Finland" in [each.text for each in await browser.elements()]


_REACH_OUT = """async ([port, file]) => {
  const url = `http://127.0.0.1:${port}/`;
  const attempts = [
    () => fetch(url, {mode: 'no-cors', signal: AbortSignal.timeout(200)}),
    () => { new Image().src = url; navigator.sendBeacon(url); window.open(url); },
    () => new WebSocket(`ws://127.0.0.1:${port}/`),
    () => new Worker(URL.createObjectURL(new Blob([`new WebSocket('ws://127.0.0.1:${port}/')`]))),
    () => document.head.insertAdjacentHTML('beforeend',
      `<link rel=preconnect href=${url}><link rel=prefetch href=${url}>`),
    async () => {
      const frame = document.body.appendChild(document.createElement('iframe'));
      const peer = new frame.contentWindow.RTCPeerConnection({iceServers: [{urls: `stun:127.0.0.1:${port}`}]});
      peer.createDataChannel('x');
      await peer.setLocalDescription();
    },
    async () => document.write(await (await fetch(file)).text()),
    () => { location.href = file; },
    () => { location.href = url; },
  ];
  for (const attempt of attempts) try { await attempt(); } catch {}
}"""


@pytest.mark.parametrize("confined", [True, pytest.param(False, marks=pytest.mark.slow)])
async def test_an_app_reaches_nothing(browsers, tmp_path, monkeypatch, confined):
    async def as_it_is(path, folder):
        return path

    if not confined:
        monkeypatch.setattr(chromium, "confined", as_it_is)
        browsers = open_source("browser", DeviceSettings())
    (secret := tmp_path / "secret.txt").write_text("Secret")
    with ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = stack.enter_context(closing(socket.socket(type=socket.SOCK_DGRAM)))
        udp.bind(tcp.getsockname())
        device = await browsers.start(1)
        try:
            await device.reset(lamps())
            await device.site.driver.evaluate(_REACH_OUT, [tcp.getsockname()[1], secret.as_uri()])
            await device.act(Action("wait"))
            await click(device, "hall")
            assert not confined or any(apart(each) for each in psutil.Process().children(recursive=True))
            assert (await device.score(None)).score == 1
        finally:
            await (device if confined else browsers).close()
        for listener, take in [(tcp, tcp.accept), (udp, lambda: udp.recv(1))]:
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                take()


@pytest.mark.slow
async def test_a_page_that_hangs_is_a_fault_and_harms_no_other(browsers, browser):
    await browser.reset(lamps())
    hung = await browsers.start(1)
    await hung.reset(lamps(extra="<script>onclick = () => { for (;;); }</script>"))
    hung.site.driver._timeout_s = 1
    with pytest.raises(Fault, match="hangs"):
        await hung.act(Action("click", (50, 50)))
    assert not await hung.health()
    await hung.close()
    assert (await browser.score((await browser.solve())[-1])).score == 1


@pytest.mark.slow
@pytest.mark.parametrize("check", CHECKS)
async def test_the_device_contract(check):
    await check(Subject(DeviceSettings(count=1), lamps(), "Note", crash_of("chrom")))


@pytest.mark.slow
async def test_a_url_opens_live_and_links_stay_on_the_web(browser, tmp_path):
    (tmp_path / "index.html").write_text("<a href=next.html>Next</a>")
    (tmp_path / "data.zip").write_text("PK")
    (tmp_path / "next.html").write_text("<p>Arrived")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        try:
            await browser.reset(opening(url))
            assert (await browser.act(Action("link", text=(tmp_path / "next.html").as_uri()))).refused
            assert "download" in (await browser.act(Action("link", text=f"{url}data.zip"))).refused
            await browser.act(Action("link", text=f"{url}next.html"))
            assert [each.text for each in await browser.elements()] == ["Arrived"]
            await browser.act(Action("button", text="home"))
            assert [each.text for each in await browser.elements()] == ["Next"]
        finally:
            server.shutdown()


async def test_a_missing_browser_is_named():
    with pytest.raises(InputError, match=r"devices\.browser=/no/chrome is not a program"):
        open_source("browser", DeviceSettings(browser="/no/chrome"))


async def test_a_playwright_that_cannot_run_is_named_at_once(tmp_path, monkeypatch):
    (node := tmp_path / "node").write_text("#!/bin/sh\necho 'no libatomic.so.1' >&2; exit 127")
    node.chmod(0o700)
    monkeypatch.setenv("PLAYWRIGHT_NODEJS_PATH", str(node))
    with pytest.raises(InputError, match=r"Playwright cannot run \(no libatomic\.so\.1\); run"):
        open_source("browser", DeviceSettings())
