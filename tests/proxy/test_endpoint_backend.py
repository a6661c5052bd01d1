from contextlib import asynccontextmanager

import anthropic
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from clawtree.api import InputError
from clawtree.core.errors import Fault
from clawtree.core.messages import Message
from clawtree.proxy.call_tree import CallTree
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.endpoint_backend import Endpoint, EndpointBackend
from clawtree.proxy.session import Limits
from clawtree.proxy.settings import SamplingSettings
from tests.support.clients import HELLO, anthropic_turn
from tests.support.commands import free_port
from tests.support.proxy import KEY, ScriptedEngine, running_app, running_proxy, scripted_backend

ANSWER = 200, {"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}]}


@asynccontextmanager
async def backend_for(url):
    backend = EndpointBackend(Endpoint(f"{url}/v1", KEY), "scripted", SamplingSettings(), 1000)
    try:
        yield backend
    finally:
        await backend.close()


async def ask(*answers, tree=None):
    """Return the reply of a server that gives these answers in turn, and the last request that it got."""
    remaining, bodies = list(answers), []

    async def complete(request):
        bodies.append(await request.json())
        status, body = remaining.pop(0)
        return JSONResponse(body, status)

    server = Starlette(routes=[Route("/v1/chat/completions", complete, methods=["POST"])])
    async with running_app(server) as port, backend_for(f"http://127.0.0.1:{port}") as backend:
        pending = await backend.accept(tree or CallTree(), ChatRequest([Message("user", "?")]), 0)
        return (await pending.reply()).message.content, bodies[-1]


async def test_an_anthropic_client_reaches_an_openai_server(renderer):
    engine = ScriptedEngine('<tool_call>{"name": "act", "arguments": {"n": 1}}</tool_call>', "Done.")
    async with (
        running_proxy(scripted_backend(renderer, engine, context=1000)) as server,
        backend_for(server.url) as backend,
        running_proxy(backend) as proxy,
    ):
        lease, messages = await proxy.admin.open(0, Limits(5)), list(HELLO)
        turns = [(await anthropic_turn(proxy.url, messages, True, lease.key, exact_count=False))[:2] for _ in range(2)]
        with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
            await anthropic_turn(proxy.url, [{"role": "user", "content": "x" * 2000}], True, lease.key)
        capture = await proxy.admin.close(lease)
    assert turns == [("", [{"n": 1}]), ("Done.", [])]
    assert [[message.role for message in call.messages] for call in capture.calls] == [
        ["user", "assistant"],
        ["tool", "assistant"],
    ]
    assert capture.calls[1].reply_tokens == 6 and capture.fault is None


@pytest.mark.parametrize(
    "fields",
    [
        {"content": "<think>Hm.</think>\nhi"},
        {"content": "hi", "reasoning": "Hm."},
        {"content": "hi", "reasoning_content": "Hm.", "reasoning": {}},
    ],
)
async def test_thinking_is_kept_apart_and_a_cut_tool_call_is_known(fields):
    tree, calls = CallTree(), [{"id": "a", "function": {"name": "act", "arguments": '{"n'}}]
    await ask((200, {"choices": [{"message": fields | {"tool_calls": calls}, "finish_reason": "length"}]}), tree=tree)
    reply = tree.calls[0].messages[-1]
    assert (reply.content, reply.reasoning, tree.calls[0].finish) == ("hi", "Hm.", "length")


BROKEN_OFF = [(200, {"choices": [{"message": {"content": "h"}, "finish_reason": why}]}) for why in ("error", "abort")]


@pytest.fixture(autouse=True)
def one_quick_retry(monkeypatch):
    monkeypatch.setattr("clawtree.proxy.endpoint_backend.RETRY_WAITS_S", (0,))


@pytest.mark.parametrize("first", [(429, {}), *BROKEN_OFF])
async def test_a_server_that_is_busy_or_breaks_off_is_asked_again(first):
    assert (await ask(first, ANSWER))[0] == "hi"


async def test_the_newer_name_of_the_token_limit_is_used_when_asked_for():
    _, body = await ask((400, {"error": "use max_completion_tokens"}), ANSWER)
    assert body["max_completion_tokens"] == 512 and "max_tokens" not in body


ECHOING = 400, {"error": "a field is missing", "input": "words " * 100 + "is too long"}


@pytest.mark.parametrize("answer", [(401, {"error": f"bad key {KEY}"}), (200, {"choices": []}), ECHOING, *BROKEN_OFF])
async def test_other_answers_are_faults_that_hide_the_key(answer):
    with pytest.raises(Fault) as caught:
        await ask(answer, answer)
    assert caught.value.boundary == "engine" and KEY not in caught.value.detail


async def test_a_wrong_address_or_key_is_named_at_once(renderer):
    with pytest.raises(InputError, match="cannot be reached"):
        await Endpoint(f"http://127.0.0.1:{free_port()}/v1").models()
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("hi"))) as server:
        with pytest.raises(InputError, match="CLAWTREE_ENDPOINT_KEY"):
            await Endpoint(f"{server.url}/v1", "wrong").models()
