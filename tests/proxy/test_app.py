"""The proxy over HTTP, through the official clients."""

import asyncio
import json
import random

import aiohttp
import anthropic
import openai
import pytest

from clawtree.core.errors import Fault
from tests.support.proxy import KEY, ScriptedEngine, running_proxy, scripted_backend, text_of

SCHEMA = {"type": "object", "properties": {}}
ROUTES = ["/v1/chat/completions", "/v1/messages"]
HELLO = [{"role": "user", "content": "hello"}]


async def openai_turn(url, messages, stream, key=KEY):
    """Return the text and the calls, and extend `messages` as an agent would."""
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as client:
        tools = [{"type": "function", "function": {"name": "act", "parameters": SCHEMA}}]
        request = {"model": "m", "messages": messages, "tools": tools, "temperature": 0}
        if stream:
            async with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
                completion = await events.get_final_completion()
        else:
            completion = await client.chat.completions.create(**request)
    choice = completion.choices[0]
    calls = choice.message.tool_calls or []
    assert choice.finish_reason == ("tool_calls" if calls else "stop")
    messages.append(choice.message.model_dump(exclude_none=True))
    messages += [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in calls] or HELLO
    usage = completion.usage.prompt_tokens, completion.usage.completion_tokens
    return choice.message.content or "", [json.loads(call.function.arguments) for call in calls], usage


async def anthropic_turn(url, messages, stream, key=KEY, exact_count=True):
    async with anthropic.AsyncAnthropic(base_url=url, api_key=key, max_retries=0) as client:
        request = {"model": "m", "messages": messages, "tools": [{"name": "act", "input_schema": SCHEMA}]}
        counted = await client.messages.count_tokens(**request)
        if stream:
            async with client.messages.stream(**request, max_tokens=2000) as events:
                message = await events.get_final_message()
        else:
            message = await client.messages.create(**request, max_tokens=2000)
    calls = [block for block in message.content if block.type == "tool_use"]
    assert message.stop_reason == ("tool_use" if calls else "end_turn")
    assert counted.input_tokens == message.usage.input_tokens or not exact_count
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "ok"} for call in calls]
    messages += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results or "hello"}]
    text = "".join(block.text for block in message.content if block.type == "text")
    return text, [call.input for call in calls], (message.usage.input_tokens, message.usage.output_tokens)


CLIENTS = pytest.mark.parametrize(("turn", "sdk"), [(openai_turn, openai), (anthropic_turn, anthropic)])
STREAMING = pytest.mark.parametrize("stream", [False, True])


async def post(proxy, route, body, key=KEY):
    data = body if isinstance(body, bytes) else json.dumps(body)
    async with (
        aiohttp.ClientSession() as client,
        client.post(proxy.url + route, data=data, headers={"x-api-key": key}) as r,
    ):
        return r.status, await r.text()


@CLIENTS
@STREAMING
async def test_random_replies_arrive_whole_and_continue_exactly(renderer, turn, sdk, stream):
    draws, engine = random.Random(0), ScriptedEngine()
    pieces = ["a", " b", "\n\ndata: x", '"', "\\", "é", "世", "🙂", "\u2028", "\r", "\0", "<|im_end|>"]
    async with running_proxy(scripted_backend(renderer, engine)) as proxy:
        lease, messages = await proxy.admin.open(0, 50), list(HELLO)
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
async def test_a_wrong_key_and_an_overlong_prompt(renderer, turn, sdk, stream):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("hi"), context=500)) as proxy:
        with pytest.raises(sdk.AuthenticationError):
            await turn(proxy.url, list(HELLO), stream, "wrong")
        for size in (600, 600_000):
            wording = (
                "maximum context length is 499" if sdk is openai else r"prompt is too long: \d+ tokens > 499 maximum"
            )
            with pytest.raises(sdk.BadRequestError, match=wording):
                await turn(proxy.url, [{"role": "user", "content": "x" * size}], stream)


@CLIENTS
@STREAMING
async def test_an_engine_failure_is_an_error_and_a_fault(renderer, turn, sdk, stream):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine(Fault("engine", "it died")))) as proxy:
        lease = await proxy.admin.open(0, 5)
        with pytest.raises(sdk.APIError, match="it died"):
            await turn(proxy.url, list(HELLO), stream, lease.key)
        assert list((await proxy.admin.close(lease)).fault) == ["engine", "it died"]


@CLIENTS
async def test_a_slow_stream_is_kept_alive(renderer, turn, sdk):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("hi", delay_s=0.3)), keep_alive_s=0.02) as proxy:
        assert (await turn(proxy.url, list(HELLO), True))[0] == "hi"
        _, events = await post(proxy, ROUTES[sdk is anthropic], {"messages": HELLO, "stream": True})
        assert events.count('"type":"ping"' if sdk is anthropic else '"delta":{},"finish_reason":null') >= 1


async def test_a_reply_has_a_deadline(renderer):
    async with running_proxy(
        scripted_backend(renderer, ScriptedEngine("hi", delay_s=30)), reply_timeout_s=0.1
    ) as proxy:
        status, text = await post(proxy, ROUTES[0], {"messages": HELLO})
    assert status == 500 and "reply_timeout_s" in text


async def test_a_key_opens_its_own_rollout_and_nothing_else(renderer):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("hi"))) as proxy:
        mine, other = await proxy.admin.open(0, 5), await proxy.admin.open(0, 5)
        assert (await post(proxy, ROUTES[0], {"messages": HELLO}, mine.key))[0] == 200
        for key in (mine.key, KEY, "", "é"):
            assert (await post(proxy, "/admin/close", {"key": other.key}, key))[0] == 401
        assert [len((await proxy.admin.close(lease)).calls) for lease in (mine, other)] == [1, 0]
        assert (await post(proxy, ROUTES[0], {"messages": HELLO}, mine.key))[0] == 401


async def test_parallel_calls_cannot_pass_the_turn_limit(renderer):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("hi", delay_s=0.1))) as proxy:
        lease = await proxy.admin.open(0, 2)
        answers = await asyncio.gather(*(post(proxy, ROUTES[0], {"messages": HELLO}, lease.key) for _ in range(5)))
    assert sorted(status for status, _ in answers) == [200, 200, 400, 400, 400]


async def test_served_conversations_are_kept_apart_until_they_are_collected(renderer):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("hi"))) as proxy:
        chats = [list(HELLO), [{"role": "user", "content": "another"}]]
        for messages in (chats[0], chats[1], chats[0]):
            await openai_turn(proxy.url, messages, False)
        assert await proxy.admin.close_conversations(600) == []
        assert [len(capture.calls) for capture in await proxy.admin.close_conversations(0)] == [2, 1]


def mutations(value):
    """Copies of `value` with one part replaced by something of another type."""
    yield from (None, 5, True, "x", [], [5], {})
    if isinstance(value, dict):
        yield from ({**value, key: changed} for key in value for changed in mutations(value[key]))
    elif isinstance(value, list):
        yield from (
            [*value[:n], changed, *value[n + 1 :]] for n in range(len(value)) for changed in mutations(value[n])
        )


@pytest.mark.parametrize("route", ROUTES)
async def test_no_request_can_fault_its_rollout(renderer, route):
    """An agent holds its own key, and must not be able to trade a bad score for a fault."""
    schema = {"properties": {"command": {"type": "string"}}, "required": ["command"]}
    blocks = [
        {"type": "tool_use", "id": "1", "name": "bash", "input": {}},
        {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "t"}]},
    ]
    calls = [{"id": "1", "function": {"name": "bash", "arguments": "{}"}}]
    body = {
        "system": [{"type": "text", "text": "s"}],
        "messages": [*HELLO, {"role": "assistant", "content": blocks, "tool_calls": calls}],
        "tools": [{"name": "bash", "input_schema": schema, "function": {"name": "bash", "parameters": schema}}],
        "max_tokens": 5,
        "stop": ["s"],
        "stream": False,
    }
    deep = "[" * 900 + "]" * 900
    nested = [
        json.dumps(body).replace('"{}"', f'"{deep}"').encode(),
        json.dumps(body).replace('["command"]', deep).encode(),
    ]
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("hi"))) as proxy:
        lease = await proxy.admin.open(0, 10_000)
        statuses = {(await post(proxy, route, bad, lease.key))[0] for bad in [*mutations(body), *nested, b"{", b"\xff"]}
        assert statuses == {200, 400}
        assert (await post(proxy, route, b" " * (2 << 20), lease.key))[0] == 413
        assert (await proxy.admin.close(lease)).fault is None


async def test_what_the_model_cannot_read_is_replaced(renderer):
    engine = ScriptedEngine("hi")
    body = {
        "system": [{"type": "text", "text": "x-anthropic-billing-header: v=1;"}, {"type": "text", "text": "Be brief."}],
        "messages": [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "half \ud83d"}]}],
    }
    async with running_proxy(scripted_backend(renderer, engine)) as proxy:
        await post(proxy, ROUTES[1], body)
    assert "system\nBe brief.<|im_end|>\n<|im_start|>user\n[image omitted]\nhalf ?<" in text_of(
        engine.requests[0].prompt
    )
