"""What each dialect's requests become for the model, and what it answers to bad ones."""

import json

import pytest

from clawtree.core.records.messages import Message
from clawtree.proxy.dialects import anthropic_messages, gemini
from clawtree.proxy.dialects.openai import chat, responses
from clawtree.proxy.sessions.session import Limits
from tests.support.api_bodies import mutations
from tests.support.clients import HELLO, post
from tests.support.harnesses import call
from tests.support.proxy import ScriptedEngine, running_proxy, scripted_backend, text_of

SCHEMA = {"properties": {"command": {"type": "string"}}, "required": ["command"]}
IMAGE = "data:image/png;base64,AA+/"
FUNCTION = {"name": "bash", "description": "d", "parameters": SCHEMA}
# One conversation in each dialect.
BODIES = {
    "/v1/chat/completions": {
        "messages": [
            {"role": "developer", "content": "s"},
            {
                "role": "user",
                "content": [{"type": "text", "text": "u"}, {"type": "image_url", "image_url": {"url": IMAGE}}],
            },
            {
                "role": "assistant",
                "content": "a",
                "reasoning_content": "r",
                "tool_calls": [{"id": "1", "function": {"name": "bash", "arguments": "{}"}}],
            },
            {"role": "tool", "tool_call_id": "1", "content": "t"},
        ],
        "tools": [{"type": "function", "function": FUNCTION}],
        "max_tokens": 5,
        "stop": ["x"],
    },
    "/v1/responses": {
        "instructions": "s",
        "input": [
            {
                "role": "user",
                "content": [{"type": "input_text", "text": "u"}, {"type": "input_image", "image_url": IMAGE}],
            },
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "r"}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "a"}]},
            {"type": "function_call", "call_id": "1", "name": "bash", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "1", "output": "t"},
        ],
        "tools": [{"type": "function", **FUNCTION}, {"type": "web_search"}],
        "max_output_tokens": 5,
    },
    "/v1/messages": {
        "system": [{"type": "text", "text": "x-anthropic-billing-header: v=1;"}, {"type": "text", "text": "s"}],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "u"},
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA+/"}},
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "r"},
                    {"type": "text", "text": "a"},
                    {"type": "tool_use", "id": "1", "name": "bash", "input": {}},
                ],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "t"}]},
        ],
        "tools": [{"name": "bash", "description": "d", "input_schema": SCHEMA}],
        "max_tokens": 5,
        "stop_sequences": ["x"],
    },
    "/v1beta/models/m:generateContent": {
        "systemInstruction": {"parts": [{"text": "s"}]},
        "contents": [
            {"role": "user", "parts": [{"text": "u"}, {"inline_data": {"mime_type": "image/png", "data": "AA-_"}}]},
            {
                "role": "model",
                "parts": [{"text": "r", "thought": True}, {"text": "a"}, {"functionCall": {"id": "1", "name": "bash"}}],
            },
            {"role": "user", "parts": [{"functionResponse": {"id": "1", "name": "bash", "response": {"output": "t"}}}]},
        ],
        "tools": [{"functionDeclarations": [json.loads(json.dumps(FUNCTION).replace("string", "STRING"))]}],
        "generationConfig": {"maxOutputTokens": 5, "stopSequences": ["x"]},
    },
}
DIALECTS = dict(zip(BODIES, [chat, responses, anthropic_messages, gemini], strict=True))
ERROR_KEYS = {chat: "param", responses: "param", anthropic_messages: "type", gemini: "status"}


@pytest.mark.parametrize("route", BODIES)
def test_every_dialect_decodes_to_the_same_request(route):
    request = DIALECTS[route].decode(BODIES[route])
    expected = chat.decode(BODIES["/v1/chat/completions"])
    assert (request.messages, request.tools, request.max_tokens) == (expected.messages, expected.tools, 5)
    assert request.messages[1] == Message("user", "u\n[image omitted]", images=[IMAGE])
    assert request.stop == ([] if route == "/v1/responses" else ["x"])


def test_an_image_within_a_gemini_tool_result_is_kept():
    image = {"inline_data": {"mime_type": "image/png", "data": "AA-_"}}
    result = {"id": "1", "name": "look", "response": {"output": "t"}, "parts": [image]}
    request = gemini.decode({"contents": [{"parts": [{"functionResponse": result}]}]})
    assert request.messages == [Message("tool", "t\n[image omitted]", tool_call_id="1", images=[IMAGE])]


def test_a_deferred_tool_is_shown_where_it_is_found():
    found = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "tool_reference", "tool_name": "late"}]}
    tools = [{"name": "late", "input_schema": SCHEMA, "defer_loading": True}]
    request = anthropic_messages.decode({"messages": [{"role": "user", "content": [found]}], "tools": tools})
    assert request.tools == [] and json.loads(request.messages[0].content)["parameters"] == SCHEMA


def test_an_image_goes_on_to_an_endpoint():
    sent = BODIES["/v1/chat/completions"]["messages"][1]
    assert chat.encode_message(chat.decode_message(sent)) == sent


@pytest.mark.parametrize("route", BODIES)
async def test_a_bad_request_gets_a_4xx_in_its_apis_shape_and_faults_nothing(renderer, route):
    """An agent holds its own key, and must not be able to trade a bad score for a fault."""
    text = json.dumps(BODIES[route])
    deep = "[" * 900 + "]" * 900
    nested = [text.replace('"{}"', f'"{deep}"').encode(), text.replace('["command"]', deep).encode()]
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("hi"))) as proxy:
        lease = await proxy.admin.open(0, Limits(10_000))
        bodies = [*mutations(BODIES[route]), *nested, b"{", b"\xff", b" " * (2 << 20), BODIES[route]]
        answers = [await post(proxy, route, body, lease.key) for body in bodies]
        assert (await proxy.admin.close(lease)).fault is None
    assert [status for status, _ in answers[-4:]] == [400, 400, 413, 200]
    assert {status for status, _ in answers} == {200, 400, 413}
    for error in (json.loads(answer)["error"] for status, answer in answers if status != 200):
        assert error["message"] and ERROR_KEYS[DIALECTS[route]] in error


async def test_half_a_surrogate_pair_and_a_trailing_assistant_message(renderer):
    engine = ScriptedEngine("hi")
    messages = [{"role": "user", "content": "half \ud83d"}, {"role": "assistant", "content": "cut"}]
    async with running_proxy(scripted_backend(renderer, engine)) as proxy:
        await post(proxy, "/v1/chat/completions", {"messages": messages})
    assert text_of(engine.requests[0].prompt).endswith(
        "half ?<|im_end|>\n<|im_start|>assistant\ncut<|im_end|>\n<|im_start|>assistant\n"
    )


@pytest.mark.parametrize("stream", [False, True])
async def test_custom_and_namespace_tools(renderer, stream):
    custom = {"type": "custom", "name": "patch", "format": {"type": "grammar", "definition": "start: DIFF"}}
    spaced = {"type": "namespace", "name": "agents", "tools": [{"type": "function", "name": "spawn"}]}
    engine = ScriptedEngine(call("patch", input="*** a\n") + call("agents__spawn", n=1), "Done.")
    items = [{"type": "additional_tools", "tools": [spaced]}, *HELLO]
    async with running_proxy(scripted_backend(renderer, engine)) as proxy:
        _, text = await post(proxy, "/v1/responses", {"input": items, "tools": [custom], "stream": stream})
        patch, spawn = (json.loads(text.rpartition("data: ")[2])["response"] if stream else json.loads(text))["output"]
        items += [patch, spawn, {"type": "custom_tool_call_output", "call_id": patch["call_id"], "output": "ok"}]
        await post(proxy, "/v1/responses", {"input": items, "tools": [custom]})
    assert (patch["type"], patch["name"], patch["input"]) == ("custom_tool_call", "patch", "*** a\n")
    assert (spawn["type"], spawn["namespace"], spawn["name"]) == ("function_call", "agents", "spawn")
    assert (
        "start: DIFF" in text_of(engine.sampled[0]) and engine.sampled[1][: len(engine.sampled[0])] == engine.sampled[0]
    )
