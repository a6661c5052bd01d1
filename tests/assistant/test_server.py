import asyncio
import json
import socket
import time
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import aiohttp
import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from clawtree.assistant.assistant import Assistant
from clawtree.assistant.memory.store import Memory
from clawtree.assistant.options import Options
from clawtree.assistant.progress import Progress
from clawtree.assistant.safety.one_time_codes import MAX_WRONG, PERIOD_S, OneTimeCodes
from clawtree.assistant.safety.pairing import Pairing
from clawtree.assistant.server import build_server, serve_http
from clawtree.core.chat.client import KEY_VARIABLE
from clawtree.core.devices import Action, Screen
from clawtree.core.errors import InputError
from clawtree.core.storage.images import from_data_url
from clawtree.core.storage.rollout_log import read_rollouts
from clawtree.gui_agent.agent import load_profile, write_action
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.sft.collection import good_rollouts
from tests.support.assistant import PRACTICE, PROFILE, booking, playing
from tests.support.gui import texts_in
from tests.support.judge import JUDGE_KEY, running_judge

TOKEN = "a-token-of-some-length"
SECRET = "GEZDGNBVGY3TQOJQGEZDGNBVGY3TQOJQ"
"""That of RFC 6238's examples."""


class Chat:
    def __init__(self, client, url):
        self.client, self.url = client, url

    async def __call__(self, tool, **arguments):
        """The report once the task has stopped running, or the text of a refusal."""
        result = await self.client.call_tool(tool, arguments)
        if result.is_error:
            return result.content[0].text
        report = json.loads(result.content[0].text) | {"image": result.content[1:]}
        return await self("status") if report["state"] == "running" else report


@pytest.fixture
def serving(tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, JUDGE_KEY)

    @asynccontextmanager
    async def serve(model, options, codes=None):
        with closing(Memory(tmp_path / "m", "ada")) as memory, socket.create_server(("127.0.0.1", 0)) as listener:
            assistant = Assistant(load_settings(None, [f"endpoint={model.url}"]), options, memory)
            web = asyncio.create_task(serve_http(build_server(assistant, codes), listener, TOKEN))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            try:
                async with (
                    httpx2.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=120) as http,
                    Client(streamable_http_client(url, http_client=http)) as client,
                ):
                    yield Chat(client, url)
            finally:
                web.cancel()
                await asyncio.wait([web])
                await assistant.close()

    return serve


def a_period_on():
    """Spares the wait for the authenticator app's next code."""
    return time.time() + PERIOD_S


def ids(report):
    return {"task": report["task"], "request": report["request"]}


async def test_paying_takes_a_proven_yes_to_the_pending_request(serving, tmp_path):
    (goal, replies), codes = await booking(), OneTimeCodes(SECRET, "the secret", a_period_on)
    enter = write_action(load_profile(PROFILE), Action("button", text="enter"), Screen(b"", 390, 844))
    with running_judge(lambda request: playing(replies)(request) if goal in texts_in(request) else enter) as model:
        async with serving(model, Options(practice=PRACTICE, record=tmp_path / "run"), codes) as chat:
            first = await chat("start", goal="Press Enter")
            assert first["state"] == "needs_confirmation" and first["image"]
            assert "is running on this device" in await chat("start", goal="Another task")
            assert "no answer" in await chat("answer", **ids(first), text="yes")
            assert "boolean" in await chat("confirm", **ids(first), approve="yes")
            assert "needs a code" in await chat("confirm", **ids(first), approve=True)
            refused = await chat("confirm", **ids(first), approve=False)
            assert (refused["state"], refused["checks"]["train"]) == ("refused", 0)

            second, code = await chat("start", goal=goal), codes.at(int(a_period_on()) // PERIOD_S)
            assert 'Click "Pay"' in second["question"]
            stale = ids(second) | {"request": first["request"]}
            assert "no confirmation" in await chat("confirm", **stale, approve=True, code=code)
            paid = await chat("confirm", **ids(second), approve=True, code=code)
            assert (paid["state"], paid["score"]) == ("done", 1) and paid["image"][0].mime_type == "image/png"
    assert [rollout.end for rollout in read_rollouts(tmp_path / "run")] == ["refused", "finished"]
    ((_, lessons),) = good_rollouts(tmp_path / "run", load_settings())
    assert [lesson.reply.content for lesson in lessons] == replies
    sent = model.requests[-1]["messages"][-1]["content"][0]["image_url"]["url"]
    assert from_data_url(lessons[-1].request.messages[-1].images[0]) == from_data_url(sent)


async def test_questions_memory_cancelling_faults_and_the_token(serving, tmp_path):
    actions = Action("ask", text="Which class?"), Action("answer", text="Noted")
    ask, answer = (write_action(load_profile(PROFILE), each, Screen(b"", 390, 844)) for each in actions)
    with running_judge(ask, answer, "FACT: I travel first class on trains", ask, (403, "No credit")) as model:
        async with serving(model, Options(open="trains")) as chat:
            asked = await chat("start", goal="Look for a train")
            assert (asked["state"], asked["question"]) == ("needs_answer", "Which class?")
            assert (await chat("answer", **ids(asked), text="Always first"))["result"] == "Noted"
            await chat("start", goal="Book a train to Paris")
            assert (await chat("cancel"))["state"] == "cancelled"
            broken = await chat("start", goal="Book a train to Rome")
            assert broken["state"] == "fault" and "No credit" in broken["result"]
            for headers in ({}, {"Authorization": f"Bearer {TOKEN}x"}):
                async with aiohttp.ClientSession(headers=headers) as http, http.post(chat.url, json={}) as response:
                    assert response.status == 401
    _, answered, learning, recalled, _ = map(json.dumps, model.requests)
    assert "Always first" in answered and "Always first" in learning and "Noted" not in learning
    assert "I travel first class on trains" in recalled
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_a_code_works_once_and_cannot_be_guessed_at_leisure():
    now = 1111111109
    codes = OneTimeCodes(SECRET.lower(), "the secret", lambda: now)
    assert (codes.at(59 // PERIOD_S), codes.at(now // PERIOD_S)) == ("287082", "081804")
    codes.spend("081 804", now - PERIOD_S)
    with pytest.raises(InputError, match="used"):
        codes.spend("081804", now - PERIOD_S)
    guessed = OneTimeCodes(SECRET, "the secret", lambda: now)
    for code, problem in [("wrong", "is wrong")] * MAX_WRONG + [("081804", "too many")]:
        with pytest.raises(InputError, match=problem):
            guessed.spend(code, now - PERIOD_S)


@asynccontextmanager
async def waiting_to_pay(*arguments, **options):
    """A task that waits for a confirmation, and a chat with the server that these arguments build."""
    progress = Progress("Book a train", 60)

    async def task_run():
        progress.finish("done" if await progress.ask("confirmation", 'Click "Pay"') else "refused", "")

    working = asyncio.create_task(task_run())
    try:
        async with Client(build_server(SimpleNamespace(find=lambda _: progress), *arguments, **options)) as client:
            yield progress, Chat(client, "")
    finally:
        working.cancel()


async def test_only_a_code_from_after_the_question_grants_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    pairing = Pairing("ada")
    async with waiting_to_pay(pairing) as (progress, chat):
        asked = await chat("status")
        heard = [asked, await chat.client.list_tools(), await chat("confirm", **ids(asked), approve=True, code="1")]
        assert "clawtree assistant pair --user ada" in heard[-1]

        Pairing("ada").renew()
        secret = pairing.path.read_text().strip()
        assert secret in capsys.readouterr().err
        app = OneTimeCodes(secret, "the app")
        period = int(progress.request.asked_at) // PERIOD_S
        for seen_on_a_screen in ("", app.at(period - 1), app.at(period)):
            heard.append(await chat("confirm", **ids(asked), approve=True, code=seen_on_a_screen))
            assert "next one" in heard[-1] and not progress.end

        monkeypatch.setattr(pairing.codes(), "_clock", a_period_on)
        heard.append(await chat("confirm", **ids(asked), approve=True, code=app.at(period + 1)))
        assert heard[-1]["state"] == "done"
    assert secret not in repr(heard) and str(tmp_path) not in repr(heard)


@pytest.mark.parametrize(("options", "end"), [({}, None), ({"trust_chat": True}, "done")])
async def test_a_bare_yes_counts_only_from_a_trusted_host(options, end):
    async with waiting_to_pay(**options) as (progress, chat):
        await chat("confirm", **ids(await chat("status")), approve=True)
        assert progress.end == end
