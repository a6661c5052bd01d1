"""The proxy over HTTP, through the official clients."""

import asyncio
import json
import random
from dataclasses import replace

import pytest

from clawtree.core.errors import Fault
from clawtree.proxy.server.admin import ProxyAdmin
from clawtree.proxy.sessions.session import Limits
from tests.support.clients import API_ERRORS, HELLO, TURNS, chat_turn, post, status_of
from tests.support.proxy import KEY, ScriptedEngine, running_proxy, scripted_backend

CHAT = "/v1/chat/completions"
CLIENTS = pytest.mark.parametrize("turn", TURNS)
STREAMING = pytest.mark.parametrize("stream", [False, True])
OVERFLOW = {
    "chat_turn": "maximum context length is 499 tokens",
    "responses_turn": "maximum context length is 499 tokens",
    "anthropic_turn": r"prompt is too long: \d+ tokens > 499 maximum",
    "gemini_turn": r"input token count \(\d+\) exceeds the maximum number of tokens allowed \(499\)",
}


@CLIENTS
@STREAMING
@pytest.mark.slow
async def test_random_replies_arrive_whole_and_continue_exactly(renderer, turn, stream):
    draws = random.Random(0)
    engine = ScriptedEngine()
    pieces = ["a", " b", "\n\ndata: x", '"', "\\", "é", "世", "🙂", "\u2028", "\r", "\0", "<|im_end|>"]
    async with running_proxy(scripted_backend(renderer, engine)) as proxy:
        lease = await proxy.admin.open(0, Limits(50))
        messages = list(HELLO)
        for _ in range(20):
            text, *values = ("".join(draws.choices(pieces, k=draws.randrange(5))).strip() for _ in range(4))
            calls = [{"value": value} for value in values[: draws.randrange(4)]]
            written = [f"<tool_call>{json.dumps({'name': 'act', 'arguments': call})}</tool_call>" for call in calls]
            engine.replies = [draws.choice(["", "<think>plan</think>"]) + text + "".join(written)]
            found_text, found_calls, usage = await turn(proxy.url, messages, stream, lease.key)
            assert (found_text, found_calls, usage[0]) == (text, calls, len(engine.requests[-1].prompt))
        captured = (await proxy.admin.close(lease)).calls
    assert usage[1] == len(captured[-1].reply)
    assert [call.shared for call in captured[1:]] == [call.prompt_tokens + call.reply_tokens for call in captured[:-1]]
    assert {request.temperature for request in engine.requests} == {0.7}


@CLIENTS
@STREAMING
async def test_a_wrong_key_and_an_overlong_prompt(renderer, turn, stream):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("hi"), context=500)) as proxy:
        with pytest.raises(API_ERRORS) as refused:
            await turn(proxy.url, list(HELLO), stream, "wrong")
        assert status_of(refused.value) == 401
        for size in (600, 600_000):
            with pytest.raises(API_ERRORS, match=OVERFLOW[turn.__name__]) as refused:
                await turn(proxy.url, [{"role": "user", "content": "x" * size}], stream)
            assert status_of(refused.value) == 400


@CLIENTS
@STREAMING
async def test_an_engine_failure_is_an_error_and_a_fault(renderer, turn, stream):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine(Fault("engine", "it died")))) as proxy:
        lease = await proxy.admin.open(0, Limits(5))
        with pytest.raises(API_ERRORS, match="it died"):
            await turn(proxy.url, list(HELLO), stream, lease.key)
        assert list((await proxy.admin.close(lease)).fault) == ["engine", "it died"]


@CLIENTS
async def test_a_slow_stream_is_kept_alive_by_events_and_not_comments(renderer, turn):
    sent = []

    def recording(app):
        async def application(scope, receive, send):
            await app(scope, receive, lambda message: sent.append(message) or send(message))

        return application

    class SlowEngine(ScriptedEngine):
        async def sample(self, request):
            while sum(bool(message.get("more_body")) for message in sent) < 3:
                await asyncio.sleep(0.01)
            return await super().sample(request)

    backend = scripted_backend(renderer, SlowEngine("hi"))
    async with running_proxy(backend, keep_alive_s=0.02, through=recording) as proxy:
        assert (await turn(proxy.url, list(HELLO), True))[0] == "hi"
    early = [message["body"] for message in sent if message.get("more_body")]
    assert len(early) > 1 and all(b"data: {" in data for data in early)


async def test_a_reply_has_a_deadline(renderer):
    async with running_proxy(
        scripted_backend(renderer, ScriptedEngine("hi", delay_s=30)), reply_timeout_s=0.1
    ) as proxy:
        status, text = await post(proxy, CHAT, {"messages": HELLO})
    assert status == 500 and "reply_timeout_s" in text


async def test_a_key_opens_its_own_rollout_and_nothing_else(renderer):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("hi"))) as proxy:
        mine = await proxy.admin.open(0, Limits(5))
        other = await proxy.admin.open(0, Limits(5))
        assert (await post(proxy, CHAT, {"messages": HELLO}, mine.key))[0] == 200
        for key in (mine.key, KEY, "", "é"):
            assert (await post(proxy, "/admin/close", {"key": other.key}, key))[0] == 401
        assert [len((await proxy.admin.close(lease)).calls) for lease in (mine, other)] == [1, 0]
        assert (await post(proxy, CHAT, {"messages": HELLO}, mine.key))[0] == 401


async def test_parallel_calls_cannot_pass_the_turn_limit(renderer):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("hi", delay_s=0.1))) as proxy:
        lease = await proxy.admin.open(0, Limits(2))
        answers = await asyncio.gather(*(post(proxy, CHAT, {"messages": HELLO}, lease.key) for _ in range(5)))
    assert sorted(status for status, _ in answers) == [200, 200, 400, 400, 400]


async def test_served_conversations_are_kept_apart_until_they_are_collected(renderer):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("hi"))) as proxy:
        chats = [list(HELLO), [{"role": "user", "content": "another"}]]
        for messages in (chats[0], chats[1], chats[0]):
            await chat_turn(proxy.url, messages, False)
        await proxy.admin.store_idle(600)
        assert proxy.stored == []
        await proxy.admin.store_idle(0)
        assert [(len(rollout.calls), rollout.score) for rollout in proxy.stored] == [(2, None), (1, None)]


async def test_a_lost_workers_sessions_are_released_and_no_others(renderer):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine())) as proxy:
        lost = ProxyAdmin(proxy.admin._address, "lost")
        left = await lost.open(0, Limits(5))
        kept = await proxy.admin.open(0, Limits(5))
        await lost.release()
        assert (await proxy.admin.close(kept)).calls == []
        with pytest.raises(Fault, match="does not hold"):
            await proxy.admin.close(left)


async def test_a_new_rollout_waits_for_a_replica_and_follows_it(renderer):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine())) as proxy:
        nowhere = replace(proxy.admin._address, replicas=[])
        with pytest.raises(Fault, match="no replica"):
            await ProxyAdmin(nowhere).open(0, Limits(5))
        patient = ProxyAdmin(nowhere, open_timeout_s=60)
        opening = asyncio.create_task(patient.open(0, Limits(5)))
        await asyncio.sleep(0)
        patient.reroute(proxy.admin._address.replicas)
        assert (await patient.close(await opening)).calls == []
        await patient.disconnect()
