import socket

import pytest

from clawtree.bench.scoring.custom import Attempt, call_verifier
from clawtree.bench.scoring.verifier import Scoring, Verifier
from clawtree.bench.tasks.task import Checker, Task
from clawtree.core.errors import Fault
from clawtree.core.plugins import Plugin
from clawtree.core.records.messages import Message
from clawtree.core.sandboxing import File
from tests.support.chat_server import running_chat_server

TASK = Task("t", "Do it.", "/workspace", {"in": File(b"1")}, None, {"level": 4})
PRELUDE = "import asyncio, sys, time, numpy\nfrom clawtree.core.errors import ClawtreeError\n"


async def score(sandboxes, source, task=TASK, timeout_s=30):
    box = await sandboxes.create(
        task.workdir, {**task.files, "out": File(b"2"), "link": File(b"/etc/passwd", link=True)}
    )
    verifier = Verifier(
        sandboxes, Scoring(timeout_s=timeout_s, plugin=Plugin("/absent/mine.py", "f", PRELUDE + source))
    )
    return await verifier.score(box, task, [Message("assistant", "Done.")])


async def test_it_sees_the_attempt_and_the_tasks_own_verdict(sandboxes):
    checker = Checker(["sh", "-c", """touch by-checker; echo '{"a": 0.5}'"""], "/checker", {})
    source = """async def f(a):
    seen = (a.task_id, a.prompt, a.metadata, a.files, a.final_message, len(a.transcript), a.checks)
    right = seen == ("t", "Do it.", {"level": 4}, {"in": b"1", "out": b"2"}, "Done.", 1, {"a": 0.5})
    return {"reward": a.score / 2, "right": numpy.bool_(right)}"""
    verdict = await score(sandboxes, source, Task(**vars(TASK) | {"checker": checker}))
    assert (verdict.score, verdict.checks) == (0.25, {"a": 0.5, "reward": 0.25, "right": 1})


@pytest.mark.parametrize(
    ("failure", "problem"),
    [
        ("1 / 0", "line 3, in f\n    def f(a): return 1 / 0 if"),
        ("sys.exit(1)", "SystemExit"),
        ("next(iter([]))", "StopIteration"),
        ("None", "returned None"),
        ("float('nan')", "returned nan"),
    ],
)
async def test_a_failure_scores_zero_unless_it_also_fails_untouched(sandboxes, failure, problem):
    verdict = await score(sandboxes, f"def f(a): return {failure} if 'out' in a.files else 1")
    assert verdict.score == 0 and problem in verdict.problem
    with pytest.raises(Fault, match="fails even untouched"):
        await score(sandboxes, f"def f(a): return {failure}")


@pytest.mark.parametrize("source", ["def f(a): time.sleep(3600)", "async def f(a): await asyncio.sleep(3600)"])
async def test_the_time_limit_is_a_failure(sandboxes, source):
    # No call here has to finish within the limit.
    with pytest.raises(Fault, match=r"fails even untouched.*reached its time limit"):
        await score(sandboxes, source, timeout_s=0.05)


async def test_the_time_limit_scores_zero_if_the_untouched_task_is_in_time(sandboxes):
    # A coroutine that never waits cannot be interrupted, however slow the machine is.
    source = "async def f(a): return await asyncio.sleep(3600) if 'out' in a.files else 1"
    verdict = await score(sandboxes, source, timeout_s=0.05)
    assert verdict.score == 0 and "time limit" in verdict.problem


async def test_it_can_declare_a_fault(sandboxes):
    with pytest.raises(Fault, match="verifier: the grader is down"):
        await score(sandboxes, "def f(a):\n if 'out' in a.files: raise ClawtreeError('the grader is down')\n return 0")


CALLS = {
    "urllib": "import urllib.request; urllib.request.urlopen(urllib.request.Request(URL, b'{}', HEADERS))",
    "requests": "import requests; requests.post(URL, '{}', headers=HEADERS).raise_for_status()",
    "httpx": "import httpx; httpx.post(URL, json={}, headers=HEADERS, verify=False).raise_for_status()",
    "aiohttp": """import aiohttp
    async def post():
        async with aiohttp.request("POST", URL, json={}, headers=HEADERS, raise_for_status=True): pass
    asyncio.run(post())""",
    "openai": "import openai; openai.OpenAI(base_url=URL, api_key='k', max_retries=0).post('/', cast_to=str, body={})",
}


async def call(body, url="", timeout_s=60, kind="def"):
    source = f"{PRELUDE}URL, HEADERS = {url!r}, {{'Authorization': 'Bearer k'}}\n{kind} f(a):\n    {body}"
    return await call_verifier(
        Plugin("/absent/mine.py", "f", source), Attempt("t", "", {}, {}, [], "", 0, {}), timeout_s
    )


@pytest.mark.parametrize("library", CALLS)
async def test_an_outage_of_its_service_is_a_fault_and_a_refusal_of_the_attempt_is_not(library):
    with running_chat_server("k", "m", lambda request: (status, "No.")) as server:
        status = 400
        problem = (await call(CALLS[library], server.url)).problem
        assert "400" in problem and "mine.py" in problem and "site-packages" not in problem
        for status in (429, 503):
            with pytest.raises(Fault, match=str(status)):
                await call(CALLS[library], server.url)
    with socket.socket() as closed, pytest.raises(Fault, match="verifier: "):
        closed.bind(("127.0.0.1", 0))
        await call(CALLS[library], f"http://127.0.0.1:{closed.getsockname()[1]}")


@pytest.mark.parametrize(
    "body",
    [
        "raise ValueError('no grade') from ConnectionResetError()",
        "raise ExceptionGroup('graders', [KeyError(), OSError(113, 'No route to host')])",
    ],
)
async def test_a_network_error_counts_wherever_it_is_in_the_chain(body):
    with pytest.raises(Fault):
        await call(body)


@pytest.mark.parametrize(
    "body",
    [
        "raise BrokenPipeError(32, 'Broken pipe')",
        "open('/absent/answer.txt')",
        "import requests; requests.get('not a URL')",
        "asyncio.run(asyncio.wait_for(asyncio.sleep(9), 0.01))",
    ],
)
async def test_errors_that_an_agent_can_cause_are_no_outage(body):
    assert (await call(body)).problem.startswith("Traceback")


@pytest.mark.parametrize(
    ("kind", "body"),
    [("def", CALLS["urllib"]), ("async def", CALLS["aiohttp"].replace("asyncio.run(post())", "await post()"))],
)
async def test_a_service_that_never_answers_is_a_fault(kind, body):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Fault, match="waited for the network"):
        await call(body, f"http://127.0.0.1:{silent.getsockname()[1]}", timeout_s=1, kind=kind)
