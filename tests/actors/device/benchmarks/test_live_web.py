"""The contract of WebVoyager, Online-Mind2Web and WebArena, on sites that the test serves."""

import json
import socket
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from clawtree.actors.device.benchmarks.gateway import may_reach
from clawtree.actors.device.benchmarks.webarena import SITES
from clawtree.actors.device.catalogue import open_source
from clawtree.actors.device.settings import DeviceSettings
from clawtree.bench.gui_tasks.sources import load_named
from clawtree.core.devices import Action, DeviceTask, Effect
from clawtree.core.errors import Fault, InputError
from tests.support.online.copies import Copy

DONE = Action("finish", text="success")
LOGIN = """<form method=post><label>Username<input name=user></label><label>Password<input></label>
<button>Log in</button></form>"""
FORUM = """<form method=post action=/f/books/1/><input name=post style="position:fixed;inset:0;height:99px"></form>"""


@pytest.fixture
async def sites():
    """A forum, and a private server that no task names."""
    state = SimpleNamespace(posts=[], intrusions=[], down=False)

    async def forum(request):
        form = await request.post()
        if state.down:
            raise web.HTTPBadGateway
        if request.path == "/away":
            raise web.HTTPFound(state.private)
        if request.path == "/file":
            return web.Response(body=b"PK", headers={"content-disposition": "attachment"})
        if "post" in form:
            state.posts.append(f"{request.cookies.get('user')} wrote {form['post']}")
        page = LOGIN if request.path == "/login" else f"<h1>{' '.join(state.posts)}</h1>{FORUM}"
        reply = web.Response(text=f"{page}<img src={state.private}>", content_type="text/html")
        if "user" in form:
            reply.set_cookie("user", form["user"])
        return reply

    async def private(request):
        state.intrusions.append(request.path)
        return web.Response(text="private")

    apps = web.Application(), web.Application()
    for app, handler in zip(apps, (forum, private), strict=True):
        app.router.add_route("*", "/{path:.*}", handler)
    async with Server(apps[0]) as first, Server(apps[1]) as second:
        state.url, state.private = (f"http://127.0.0.1:{server.port}" for server in (first, second))
        yield state


@pytest.fixture
async def start():
    opened = []

    async def start(kind, **settings):
        opened.append(open_source(kind, DeviceSettings(settle_s=0.2, timeout_s=120, **settings)))
        opened.append(await opened[-1].start(0))
        return opened[-1]

    yield start
    for each in reversed(opened):
        await each.close()


async def post(device, text):
    for action in Action("click", (20, 20)), Action("type", text=text), Action("button", text="enter"):
        assert await device.act(action) == Effect()
    await device.driver.page.wait_for_url("**/f/books/1/")


@pytest.mark.slow
async def test_the_live_web_reaches_its_tasks_site_and_nothing_else_that_is_private(sites, start, tmp_path):
    (tmp_path / "tasks.jsonl").write_text(json.dumps({"id": "Forum--0", "ques": "Greet.", "web": sites.url}))
    task = load_named(f"webvoyager:{tmp_path}/tasks.jsonl", 0, None)[0].device
    device = await start("live_web")
    await device.reset(task)
    screen = await device.observe()
    assert (screen.width, screen.height) == (1024, 768)
    await post(device, "hello")
    assert sites.posts == ["None wrote hello"]
    local_file, by_name = (tmp_path / "tasks.jsonl").as_uri(), sites.private.replace("127.0.0.1", "localhost")
    for url in local_file, sites.private, by_name, f"{sites.url}/away", f"{sites.url}/file":
        assert (await device.act(Action("link", text=url))).refused
        await device.observe()
    assert await device.act(Action("button", text="home")) == Effect()
    assert await device.score(DONE) is None
    assert not sites.intrusions
    sites.down = True
    with pytest.raises(Fault, match="status 502"):
        await device.reset(task)

    sites.down = False
    device = await start("live_web", addresses=[sites.private])
    await device.reset(task)
    assert await device.act(Action("link", text=f"{sites.private}/allowed")) == Effect()
    assert "/allowed" in sites.intrusions


@pytest.mark.slow
async def test_going_to_a_site_that_never_answers_is_no_fault(sites, start):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        silent = f"http://127.0.0.1:{listener.getsockname()[1]}"
        device = await start("live_web", addresses=[silent])
        await device.reset(DeviceTask("live_web", {"url": sites.url, "viewport": [320, 200]}))
        device._settings.timeout_s = 2  # The page keeps its own, longer deadline.
        assert (await device.act(Action("link", text=silent))).refused
        await device.driver.page.set_content(f"<a href={silent} style='position:fixed;inset:0'>Go</a>")
        assert await device.act(Action("click", (9, 9))) == Effect()
        await device.observe()
        assert await device.health()


@pytest.mark.parametrize(
    ("address", "unnamed", "named"),
    [
        ("93.184.215.14", True, True),
        ("10.0.0.5", False, True),
        ("100.64.0.9", False, True),
        ("::1", False, True),
        ("169.254.7.7", False, False),
        ("::ffff:169.254.7.7", False, False),
        ("fe80::1", False, False),
    ],
)
def test_which_addresses_a_browser_may_reach(address, unnamed, named):
    assert (may_reach(address, False), may_reach(address, True)) == (unnamed, named)


@pytest.mark.slow
async def test_webarena_logs_in_and_its_evaluators_see_the_agents_page(sites, start, tmp_path, monkeypatch):
    for name in SITES:
        monkeypatch.setenv(name, sites.url)
    target = {
        "url": "func:reddit_get_post_url('__last_url__')",
        "locator": "document.querySelector('h1').outerText",
        "required_contents": {"must_include": ["MarvelsGrantMan136 wrote hello"]},
    }
    rules = [
        {
            "eval_types": ["url_match", "program_html"],
            "reference_url": f"{sites.url}/f/books",
            "program_html": [target],
        },
        {"eval_types": ["string_match"], "reference_answers": {"exact_match": "N/A"}},
        {"eval_types": ["string_match"]},
    ]
    common = {"sites": ["reddit"], "intent": "Greet.", "start_url": sites.url}
    tasks = [common | {"task_id": id, "eval": each, "storage_state": None} for id, each in enumerate(rules)]
    tasks[0]["storage_state"] = "./.auth/reddit_state.json"
    copy = Copy(tmp_path, "webarena")
    copy.write("config_files/test.json", tasks)
    greet, impossible, broken = (task.device for task in load_named(f"webarena:{copy.folder}", 0, None))
    device = await start("webarena")

    await device.reset(greet)
    assert (await device.score(DONE)).score == 0
    await device.act(Action("link", text=f"{sites.url}/#'+str(open('escaped','w'))+'"))
    assert (await device.score(DONE)).score == 0
    assert not (copy.folder / "escaped").exists()
    assert (await device.act(Action("link", text=sites.private))).refused
    assert (await device.score(DONE)).score == 0
    await post(device, "hello")
    assert (await device.score(DONE)).score == 1

    await device.reset(impossible)
    endings = Action("finish", text="failure"), Action("answer", text="n/a"), DONE, None
    assert [(await device.score(ending)).score for ending in endings] == [1, 1, 0, 0]
    sites.down = True
    with pytest.raises(Fault, match="status 502"):
        await device.score(DONE)
    sites.down = False
    await device.reset(broken)
    with pytest.raises(Fault, match="reference_answers"):
        await device.score(DONE)


def test_webarena_needs_its_sites(monkeypatch):
    monkeypatch.delenv("GITLAB", raising=False)
    with pytest.raises(InputError, match="GITLAB"):
        open_source("webarena", DeviceSettings())
