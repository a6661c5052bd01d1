from contextlib import asynccontextmanager

import anthropic
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from clawtree.api import InputError
from clawtree.core.chat import client as chat_client
from clawtree.core.errors import AttemptFailed, Fault
from clawtree.core.records.messages import Message, Tool, ToolCall
from clawtree.proxy.backends.endpoint import Endpoint, EndpointBackend
from clawtree.proxy.chat import ApiError, ChatRequest, TokenLogprob
from clawtree.proxy.sessions.call_tree import CallTree
from clawtree.proxy.sessions.session import Limits
from clawtree.proxy.settings import SamplingSettings
from tests.support.chat_server import running_chat_server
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
    remaining = list(answers)
    bodies = []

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
        lease = await proxy.admin.open(0, Limits(5))
        messages = list(HELLO)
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
    tree = CallTree()
    calls = [{"id": "a", "function": {"name": "act", "arguments": '{"n'}}]
    await ask((200, {"choices": [{"message": fields | {"tool_calls": calls}, "finish_reason": "length"}]}), tree=tree)
    reply = tree.calls[0].messages[-1]
    assert (reply.content, reply.reasoning, tree.calls[0].finish) == ("hi", "Hm.", "length")


BROKEN_OFF = [(200, {"choices": [{"message": {"content": "h"}, "finish_reason": why}]}) for why in ("error", "abort")]


@pytest.fixture(autouse=True)
def one_quick_retry(monkeypatch):
    monkeypatch.setattr(chat_client, "RETRY_WAITS_S", (0,))
    monkeypatch.setattr(chat_client, "BUSY_WAITS_S", (0,))


@pytest.mark.parametrize("first", [(429, {}), *BROKEN_OFF])
async def test_a_server_that_is_busy_or_breaks_off_is_asked_again(first):
    assert (await ask(first, ANSWER))[0] == "hi"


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


QUESTION = Message("user", "?")
TOOLS = [Tool(name, "", {"type": "object"}) for name in ("look", "act")]
CLOSED = {"type": "object", "properties": {"a": {}}, "required": ["a"], "additionalProperties": False}


def says(content="hi", calls=(), finish="stop", **fields):
    tool_calls = [{"id": f"id{name}", "function": {"name": name, "arguments": "{}"}} for name in calls]
    return {"choices": [{"message": {"content": content, "tool_calls": tool_calls}, "finish_reason": finish, **fields}]}


@asynccontextmanager
async def conversing(answer, **sampling):
    """Yield a function from a request's fields to its reply, and the requests that the endpoint gets."""
    with running_chat_server(KEY, "m", answer) as server:
        backend = EndpointBackend(Endpoint(server.url, KEY), "m", SamplingSettings(**sampling), 1000)
        tree = CallTree()

        async def call(messages=(QUESTION,), **fields):
            return await (await backend.accept(tree, ChatRequest(list(messages), **fields), 0)).reply()

        try:
            yield call, server.requests
        finally:
            await backend.close()


@pytest.mark.parametrize(
    ("sampling", "fields", "sent"),
    [
        ({"max_tokens": None}, {}, {"max_tokens": None, "reasoning_effort": None, "tool_choice": None}),
        ({"max_tokens": None}, {"max_tokens": 9000}, {"max_tokens": 9000}),
        ({"max_tokens": 50}, {"max_tokens": 9000}, {"max_tokens": 50}),
        ({}, {"tool_choice": "required"}, {"tool_choice": "required"}),
        ({}, {"parallel_tool_calls": False}, {"parallel_tool_calls": False}),
        ({}, {"allowed_tools": ["act"]}, {"tools": [TOOLS[1].as_function()], "tool_choice": None}),
        (
            {},
            {"tool_choice": "required", "allowed_tools": ["act"]},
            {"tool_choice": {"type": "function", "function": {"name": "act"}}},
        ),
        ({}, {"schema": {"type": "object"}}, {"response_format": {"type": "json_object"}}),
        ({}, {"thinking": False}, {"reasoning_effort": "none", "thinking": {"type": "disabled"}}),
        ({"thinking": "on"}, {"thinking": False}, {"reasoning_effort": "medium", "enable_thinking": True}),
    ],
)
async def test_a_requests_fields_reach_the_endpoint(sampling, fields, sent):
    async with conversing(lambda request: says(calls=["act"]), **sampling) as (call, requests):
        await call(tools=TOOLS, **fields)
    assert {name: requests[0].get(name) for name in sent} == sent


@pytest.mark.parametrize(("schema", "strict"), [(CLOSED, True), (CLOSED | {"required": []}, False)])
async def test_a_schema_is_strict_where_it_can_be(schema, strict):
    async with conversing(lambda request: says('{"a": 1}')) as (call, requests):
        await call(schema=schema)
    assert requests[0]["response_format"]["json_schema"] == {"name": "reply", "schema": schema, "strict": strict}


@pytest.mark.parametrize(
    ("fields", "answer", "name"),
    [
        ({"tool_choice": "required"}, says(), "`tool_choice`"),
        ({"tool_choice": "none"}, says(calls=["act"]), "`tool_choice`"),
        ({"allowed_tools": ["look"]}, says(calls=["act"]), "`tool_choice`"),
        ({"schema": CLOSED}, says("Prose."), "`response_format`"),
        ({"top_logprobs": 0}, says(), "`logprobs`"),
        ({"n": 2}, says(), "`n`"),
        ({"prefill": "1, 2,"}, says(), "prefill"),
        ({}, (400, "This model does not support tools"), "`tools`"),
        ({"schema": CLOSED}, (400, "'response_format' of type 'json_schema' is not supported"), "`response_format`"),
        ({"n": 2}, (400, "'n' : number must be at most 1"), "`n`"),
    ],
)
async def test_a_field_that_the_endpoint_ignores_or_refuses_gets_a_400_with_its_name(fields, answer, name):
    async with conversing(lambda request: answer) as (call, _):
        with pytest.raises(ApiError, match=name) as caught:
            await call(tools=TOOLS, **fields)
    assert caught.value.status == 400


async def test_several_replies_come_with_their_log_probabilities():
    token = {"token": "hi", "logprob": -0.5, "top_logprobs": [{"token": "?", "bytes": [255], "logprob": -2}]}
    choices = [says(text, logprobs={"content": [token]})["choices"][0] for text in ("hi", "ho")]
    async with conversing(lambda request: {"choices": choices, "usage": {"completion_tokens": 5}}) as (call, requests):
        reply = await call(n=2, top_logprobs=1)
    assert [requests[0][name] for name in ("n", "logprobs", "top_logprobs")] == [2, True, 1]
    replies = [(each.call, each.message.content, each.reply_tokens) for each in (reply, *reply.others)]
    assert replies == [(0, "hi", 3), (1, "ho", 2)]
    assert reply.logprobs == [TokenLogprob(b"hi", -0.5, [(b"\xff", -2)])]


async def test_a_prefill_goes_to_a_server_that_continues_it():
    def answer(request):
        return says(" 3") | {"usage": {"prompt_tokens": 10 if request.get("continue_final_message") else 14}}

    async with conversing(answer) as (call, requests):
        assert (await call(prefill="1, 2,")).message.content == " 3"
    assert requests[-1]["messages"][-1] == {"role": "assistant", "content": "1, 2,"}
    assert requests[-1]["continue_final_message"]


async def test_strict_tools_are_asked_for_where_the_server_takes_them():
    def answer(request):
        return (400, "Unknown name: strict") if "strict" in request["tools"][0]["function"] else says()

    async with conversing(answer) as (call, requests):
        await call(tools=[Tool("act", "", CLOSED)], strict_tools=["act"])
    assert [each["tools"][0]["function"].get("strict") for each in requests] == [True, None]


async def test_what_a_server_refuses_is_applied_to_its_reply():
    def answer(request):
        refused = {"stop", "parallel_tool_calls"} & request.keys()
        return (400, f"Unsupported: {refused}") if refused else says("One. Two.", calls=["look", "act"])

    async with conversing(answer) as (call, _):
        stopped = await call(stop=["Two", "."])
        single = await call(tools=TOOLS, parallel_tool_calls=False)
    assert (stopped.message, stopped.finish, stopped.stop) == (Message("assistant", "One"), "stop", ".")
    assert [each.name for each in single.message.tool_calls] == ["look"]


async def test_a_cut_reply_is_reported_as_cut_though_it_holds_a_call():
    async with conversing(lambda request: says(calls=["act"], finish="length")) as (call, _):
        assert (await call(tools=TOOLS)).finish == "length"


@pytest.mark.parametrize("echoed_id", ["idact", "id_act", "of-the-harness"])
async def test_a_calls_extra_fields_go_back_though_the_harness_drops_them(echoed_id):
    signed = says(None, calls=["act"])
    message = signed["choices"][0]["message"]
    message["reasoning_details"] = [{"data": "sealed"}]
    message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "c2ln"}}
    echo = Message("assistant", tool_calls=[ToolCall(echoed_id, "act", "{}")])
    foreign = Message("assistant", tool_calls=[ToolCall("other", "look", "{}")])
    async with conversing(lambda request: signed) as (call, requests):
        await call(tools=TOOLS)
        await call([QUESTION, foreign, echo, Message("tool", "ok", tool_call_id=echoed_id)], tools=TOOLS)
    _, untouched, restored, _ = requests[1]["messages"]
    assert restored["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "c2ln"}}
    assert restored["reasoning_details"] == [{"data": "sealed"}]
    assert "extra_content" not in untouched["tool_calls"][0]


@pytest.mark.parametrize(
    "failure",
    [(400, "content_filter"), (403, "Blocked."), (500, "Crashed."), {"choices": [{"message": {}}]}],
)
async def test_a_failure_is_the_attempts_only_after_it_has_acted_and_while_a_control_works(failure):
    def answer(request):
        return failure if down or "bad" in str(request["messages"]) else says()

    down = False
    bad = [Message("user", "bad")]
    async with conversing(answer) as (call, _):
        with pytest.raises(Fault):
            await call(bad)
        await call()
        with pytest.raises(AttemptFailed, match=r"^endpoint: "):
            await call(bad)
        down = True
        with pytest.raises(Fault, match="control fails too"):
            await call(bad)
