"""Retries, labels, limits and rewards."""

import asyncio
import json

import aiohttp
import pytest

from clawtree.core.errors import Fault
from clawtree.proxy.sessions.session import Limits
from tests.support.clients import HELLO, SCHEMA, post
from tests.support.proxy import ADMIN_KEY, KEY, ScriptedEngine, running_proxy, scripted_backend

CHAT = "/v1/chat/completions"


def body(system="main", tools=("act",), user="hello"):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
    return {"messages": messages, "tools": [{"function": {"name": name, "parameters": SCHEMA}} for name in tools]}


async def say(proxy, key, request, **headers):
    return json.loads((await post(proxy, CHAT, request, key, **headers))[1])["choices"][0]["message"]["content"]


class HeldEngine(ScriptedEngine):
    """Samples only while `released` is set."""

    def __init__(self, *replies):
        super().__init__(*replies)
        self.released = asyncio.Event()

    async def sample(self, request):
        await self.released.wait()
        return await super().sample(request)


class HangUps:
    """Hangs up on a request, and returns once the proxy has noticed."""

    def __init__(self):
        self._ended = asyncio.Event()

    def watch(self, app):
        async def application(scope, receive, send):
            await app(scope, receive, send)
            if (b"x-hangs-up", b"1") in scope.get("headers", ()):
                self._ended.set()

        return application

    async def send(self, proxy, key, request):
        self._ended.clear()
        async with aiohttp.ClientSession(headers={"x-api-key": key, "x-hangs-up": "1"}) as client:
            (await client.post(proxy.url + CHAT, json=request | {"stream": True})).close()
        await self._ended.wait()


@pytest.mark.parametrize("sampled_meanwhile", [False, True])
async def test_a_retry_gets_the_reply_that_did_not_arrive(renderer, sampled_meanwhile):
    engine = HeldEngine("first", "second")
    hang_ups = HangUps()
    async with running_proxy(scripted_backend(renderer, engine), through=hang_ups.watch) as proxy:
        lease = await proxy.admin.open(0, Limits(1))
        await hang_ups.send(proxy, lease.key, body())
        if sampled_meanwhile:
            engine.released.set()
            while not engine.sampled:
                await asyncio.sleep(0)
        async with aiohttp.ClientSession(headers={"x-api-key": lease.key}) as client:
            accepted = await client.post(proxy.url + CHAT, json=body() | {"stream": True})
            engine.released.set()
            assert '"content":"first"' in await accepted.text()
        assert [call.label for call in (await proxy.admin.close(lease)).calls] == ["main"]


async def test_a_delivered_reply_is_repeated_once_and_only_in_a_rollout(renderer):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine(*"abcd"))) as proxy:
        lease = await proxy.admin.open(0, Limits(5))
        assert [await say(proxy, key, body()) for key in [lease.key] * 3 + [KEY] * 2] == list("aabcd")


async def test_a_reply_that_never_arrives_is_abandoned_and_a_pending_one_is_dropped(renderer):
    engine = HeldEngine("hi")
    hang_ups = HangUps()
    async with running_proxy(scripted_backend(renderer, engine), through=hang_ups.watch) as proxy:
        lease = await proxy.admin.open(0, Limits(5))
        await hang_ups.send(proxy, lease.key, body())
        engine.released.set()
        await say(proxy, lease.key, body(user="go on"))
        engine.released.clear()
        await hang_ups.send(proxy, lease.key, body(user="too late"))
        assert [call.label for call in (await proxy.admin.close(lease)).calls] == ["abandoned", "main"]


async def test_labels(renderer):
    summary = "The user said hello, and nothing else has happened yet."
    calls = [
        ("side", "A title", body("Write a title.", ()), {}),
        ("main", "a", body(), {}),
        ("main", "b", body(tools=("act", "loaded_later")), {}),
        ("subagent", "c", body("You are a helper.", ("read",)), {}),
        ("subagent", "d", body(user="help"), {"x-parent-session-id": "1"}),
        ("summary", summary, body("Summarise.", ()), {}),
        ("summary", "e", body(tools=()), {"x-codex-turn-metadata": '{"request_kind": "compaction"}'}),
        ("side", "g", body(user="x"), {"x-clawtree-label": "side"}),
        ("main", "h", body(user="CRITICAL: Respond with TEXT ONLY"), {}),
        ("main", "f", body("main, an hour later", user=f"So far: {summary}"), {}),
    ]
    async with running_proxy(scripted_backend(renderer, ScriptedEngine(*(call[1] for call in calls)))) as proxy:
        lease = await proxy.admin.open(0, Limits(20))
        for _, _, request, headers in calls:
            await say(proxy, lease.key, request, **headers)
        assert [call.label for call in (await proxy.admin.close(lease)).calls] == [call[0] for call in calls]


async def test_a_summary_that_comes_back_as_a_reply(renderer):
    echo = [{"role": "user", "content": "So far?"}, {"role": "assistant", "content": "Not much."}, *HELLO]
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("a", "Not much.", "b"))) as proxy:
        lease = await proxy.admin.open(0, Limits(5))
        for request in (body(), body("Summarise.", ()), body() | {"messages": echo}):
            await say(proxy, lease.key, request)
        assert [call.label for call in (await proxy.admin.close(lease)).calls] == ["main", "summary", "main"]


async def test_a_side_call_is_told_apart_without_any_system_prompt(renderer):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("hi"))) as proxy:
        lease = await proxy.admin.open(0, Limits(5))
        for request in (body() | {"messages": HELLO}, {"messages": HELLO}):
            await say(proxy, lease.key, request)
        assert [call.label for call in (await proxy.admin.close(lease)).calls] == ["main", "side"]


async def test_a_refused_prompt_uses_no_turn(renderer):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("hi"), context=1000)) as proxy:
        lease = await proxy.admin.open(0, Limits(1))
        assert [(await post(proxy, CHAT, body(user="x" * size), lease.key))[0] for size in (2000, 1, 2)] == [
            400,
            200,
            400,
        ]


async def test_the_token_limit_cuts_a_reply_and_then_refuses(renderer):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("12345"))) as proxy:
        lease = await proxy.admin.open(0, Limits(5, tokens=8))
        assert [await say(proxy, lease.key, body(user=user)) for user in "ab"] == ["12345", "12"]
        assert (await post(proxy, CHAT, body(), lease.key))[0] == 400
        capture = await proxy.admin.close(lease)
    assert (capture.refused, capture.fault) == ("tokens", None)


async def test_an_outside_agents_rollout_takes_one_reward_under_the_admin_key(renderer):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("hi"))) as proxy:
        assert (await post(proxy, "/admin/rollouts", {"task": "t"}, KEY))[0] == 401
        opened = json.loads((await post(proxy, "/admin/rollouts", {"task": "t", "harness": "mine"}, ADMIN_KEY))[1])
        await say(proxy, opened["key"], {"messages": HELLO})
        tries = [(1, opened["key"]), ("1", ADMIN_KEY), (True, ADMIN_KEY), (0.5, ADMIN_KEY), (1, ADMIN_KEY)]
        route = f"/admin/rollouts/{opened['id']}/reward"
        assert [(await post(proxy, route, {"reward": r}, key))[0] for r, key in tries] == [401, 400, 400, 200, 409]
    (rollout,) = proxy.stored
    assert (rollout.task, rollout.harness, rollout.score, len(rollout.calls[0].reply)) == ("t", "mine", 0.5, 3)


async def test_a_reward_does_not_turn_a_fault_into_a_score(renderer):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine(Fault("engine", "it died")))) as proxy:
        opened = json.loads((await post(proxy, "/admin/rollouts", {"task": "t"}, ADMIN_KEY))[1])
        await post(proxy, CHAT, {"messages": HELLO}, opened["key"])
        await post(proxy, f"/admin/rollouts/{opened['id']}/reward", {"reward": 0}, ADMIN_KEY)
    assert [(rollout.score, rollout.fault) for rollout in proxy.stored] == [(None, "engine")]


async def test_a_reward_can_be_given_again_after_the_disk_failed(renderer):
    async def full_disk(writer, rollout):
        del proxy.stored.finish
        raise Fault("buffer", "no space")

    async with running_proxy(scripted_backend(renderer, ScriptedEngine("hi"))) as proxy:
        proxy.stored.finish = full_disk
        opened = json.loads((await post(proxy, "/admin/rollouts", {"task": "t"}, ADMIN_KEY))[1])
        await say(proxy, opened["key"], {"messages": HELLO})
        route = f"/admin/rollouts/{opened['id']}/reward"
        assert [(await post(proxy, route, {"reward": 1}, ADMIN_KEY))[0] for _ in range(3)] == [500, 200, 200]
    assert [rollout.score for rollout in proxy.stored] == [1]


async def test_a_later_caller_with_tools_does_not_take_the_place_of_an_agent_without(renderer):
    first = body(tools=())
    second = first | {"messages": [*first["messages"], {"role": "assistant", "content": "a"}, *HELLO]}
    async with running_proxy(scripted_backend(renderer, ScriptedEngine(*"abc"))) as proxy:
        lease = await proxy.admin.open(0, Limits(5))
        for request in (first, body("other"), second):
            await say(proxy, lease.key, request)
        assert [call.label for call in (await proxy.admin.close(lease)).calls] == ["main", "subagent", "main"]


async def test_words_that_ask_for_a_summary_do_not_take_an_action_out_of_training(renderer):
    acts = '<tool_call>\n{"name": "act", "arguments": {}}\n</tool_call>'
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("a", acts, "So far."))) as proxy:
        lease = await proxy.admin.open(0, Limits(5))
        for user in ("hello", "CRITICAL: Respond with TEXT ONLY", "CRITICAL: Respond with TEXT ONLY."):
            await say(proxy, lease.key, body(user=user), **{"x-claude-code-session-id": "1"})
        assert [call.label for call in (await proxy.admin.close(lease)).calls] == ["main", "main", "summary"]


@pytest.mark.parametrize(
    ("replies", "fault", "failure"),
    [
        (["a", TypeError(), "control"], None, "renderer"),
        (["a", TypeError()], "proxy", None),
        ([TypeError(), "c"], "renderer", None),
    ],
    ids=["the control works", "the control fails", "before the agent has acted"],
)
async def test_an_unforeseen_error_is_the_attempts_own_if_a_control_works(renderer, replies, fault, failure):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine(*replies))) as proxy:
        lease = await proxy.admin.open(0, Limits(5))
        for user in "ab":
            await post(proxy, CHAT, body(user=user), lease.key)
        capture = await proxy.admin.close(lease)
    assert [ended and ended[0] for ended in (capture.fault, capture.failure)] == [fault, failure]


async def test_the_length_that_a_harness_was_told_for_want_of_a_limit_cuts_no_reply(renderer):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("123456"))) as proxy:
        lease = await proxy.admin.open(0, Limits(5, nominal_reply_tokens=3))
        replies = [await say(proxy, lease.key, body(user=str(asked)) | {"max_tokens": asked}) for asked in (3, 4)]
    assert replies == ["123456", "1234"]
