"""The client of outside endpoints, against servers on loopback that answer in the providers' words."""

import asyncio
import subprocess
import sys
from contextlib import contextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from clawtree.core.chat import client as chat_client
from clawtree.core.chat.client import ChatClient, Endpoint
from clawtree.core.chat.errors import Overflow, Refused
from clawtree.core.errors import Fault
from tests.support.chat_server import running_chat_server

KEY = "an-endpoints-own-key"
BODY = {"model": "m", "messages": [{"role": "user", "content": "?"}]}
ANSWER = {"choices": [{"message": {"content": "Yes."}, "finish_reason": "stop"}]}


@contextmanager
def serving(answer):
    with running_chat_server(KEY, "m", answer) as server:
        yield ChatClient(Endpoint(server.url, KEY), "endpoint"), server.requests


@pytest.mark.parametrize("key", [KEY, ""])
async def test_nothing_of_the_users_openai_environment_is_sent(monkeypatch, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private\nAuthorization: Bearer private")
    seen = []

    async def answer(request):
        seen.append(request.headers)
        return web.json_response(ANSWER)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with Server(app) as server:
        endpoint = Endpoint(f"http://127.0.0.1:{server.port}/v1", key)
        await endpoint.models()
        await ChatClient(endpoint, "endpoint").complete(BODY)
    assert [headers.get("Authorization") for headers in seen] == [f"Bearer {key}" if key else None] * 2
    assert "private" not in str(seen)


async def test_more_calls_are_in_flight_than_a_default_pool_allows():
    calls = 150
    together = asyncio.Barrier(calls)

    async def answer(request):
        await together.wait()
        return web.json_response(ANSWER)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    async with Server(app) as server:
        client = ChatClient(Endpoint(f"http://127.0.0.1:{server.port}/v1"), "endpoint", timeout_s=60)
        completions = await asyncio.gather(*(client.complete(BODY, retry=False) for _ in range(calls)))
    assert [each.choices[0].text for each in completions] == ["Yes."] * calls


async def test_refused_parameters_are_left_out_from_then_on_and_logged_once(caplog):
    def answer(request):
        if "max_tokens" in request:
            return 400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        if request["max_completion_tokens"] > 16384:
            return 400, "max_tokens is too large: 32000. This model supports at most 16384 completion tokens"
        if "temperature" in request:
            return 400, "Unsupported value: 'temperature' does not support 0 with this model."
        if "reasoning_content" in request["messages"][0]:
            return 422, "property 'reasoning_content' is unsupported"
        return (400, "Invalid request.") if "enable_thinking" in request else ANSWER

    message = {"role": "assistant", "content": "Hm."}
    body = {"messages": [message | {"reasoning_content": "?"}], "max_tokens": 32000, "temperature": 0}
    with serving(answer) as (client, requests):
        for _ in range(2):
            await client.complete(body | {"enable_thinking": False, "top_p": 0.9})
    assert requests[5:] == [{"messages": [message], "max_completion_tokens": 16384, "top_p": 0.9}] * 2
    assert len(caplog.messages) == 5 and sum("`temperature`" in line for line in caplog.messages) == 1


@pytest.mark.parametrize("name", ["tools", "tool_choice", "response_format", "logprobs", "n"])
async def test_a_field_that_gives_the_answer_its_meaning_is_never_left_out(name):
    with serving(lambda request: (400, f"'{name}' is not supported")) as (client, requests), pytest.raises(Refused):
        await client.complete(BODY | {name: []})
    assert len(requests) == 1


async def test_one_requests_error_does_not_take_a_parameter_from_the_others():
    body = BODY | {"temperature": 0}
    with serving(lambda request: (400, f"Invalid: {request['stop']}") if "stop" in request else ANSWER) as served:
        client, requests = served
        for extra in ({}, {"stop": ["temperature", "stop"]}, {}):
            await client.complete(body | extra)
    assert requests[-1] == body


async def test_a_call_that_gemini_did_not_make_is_marked_so():
    def answer(request):
        signed = "extra_content" in request["messages"][0]["tool_calls"][0]
        return ANSWER if signed else (400, "Function call is missing a thought_signature in functionCall parts.")

    with serving(answer) as (client, requests):
        await client.complete({"messages": [{"role": "assistant", "tool_calls": [{"id": "a"}]}]})
    assert "skip_thought_signature_validator" in str(requests[-1])


@pytest.mark.parametrize(
    ("status", "words", "overflows"),
    [
        (400, "This model's maximum context length is 8192 tokens.", True),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", True),
        (400, "Range of input length should be [1, 129024]", True),
        (400, "The input token count (2000000) exceeds the maximum number of tokens allowed (1048576).", True),
        (400, "This model's maximum prompt length is 131072 but the request contains 140000 tokens.", True),
        (400, "Invalid request: Your request exceeded model token limit: 262144", True),
        (429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 50000.", True),
        (413, "", True),
        (400, "Invalid 'messages[1].name': string too long.", False),
    ],
)
async def test_the_providers_overflow_errors_are_known(status, words, overflows):
    with serving(lambda request: (status, words)) as (client, _), pytest.raises(Refused) as caught:
        await client.complete(BODY)
    assert isinstance(caught.value, Overflow) == overflows


async def test_a_prompt_that_fits_with_a_shorter_reply_is_no_overflow():
    too_long = 400, "'max_tokens' or 'max_completion_tokens' is too large. The maximum context length is 32768"
    with serving(lambda request: too_long if request["max_tokens"] > 9000 else ANSWER) as (client, requests):
        for _ in range(2):
            await client.complete(BODY | {"max_tokens": 32000})
    assert [each["max_tokens"] for each in requests] == [32000, 16000, 8000] * 2


@pytest.mark.parametrize("answer", [(401, f"{'x' * 470} {KEY}"), (500, KEY), {"error": KEY}])
async def test_no_error_holds_the_key(monkeypatch, answer):
    monkeypatch.setattr(chat_client, "RETRY_WAITS_S", ())
    with serving(lambda request: answer) as (client, _), pytest.raises(Fault) as caught:
        await client.complete(BODY)
    assert KEY[:5] not in str(caught.value) and "***" in str(caught.value)


def test_the_openai_package_is_imported_only_when_an_endpoint_is_used():
    code = """import sys
from clawtree.bench.scoring.verifier import Scoring, Verifier
Verifier(None, Scoring())
sys.exit("openai" in sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)
