"""Tool choice, schemas, prefills, log-probabilities and documents, from the official clients to a real engine."""

import base64
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal

import anthropic
import openai
import pydantic
import pytest
from google import genai

from clawtree.actors.engine.embedded.engine import EmbeddedEngine
from clawtree.actors.engine.settings import EngineSettings
from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects import anthropic_messages, gemini
from clawtree.proxy.dialects.gemini_schema import json_schema
from clawtree.proxy.dialects.openai import chat, responses
from tests.support.clients import HELLO
from tests.support.harnesses import call
from tests.support.proxy import KEY, ScriptedEngine, running_proxy, scripted_backend, text_of

PARTS = [{"parts": [{"text": "hello"}]}]
BODIES = {
    chat: {"messages": HELLO, "tools": [{"function": {"name": name}} for name in "ab"]},
    responses: {"input": HELLO, "tools": [{"type": "function", "name": name} for name in "ab"]},
    anthropic_messages: {"messages": HELLO, "tools": [{"name": name, "input_schema": {}} for name in "ab"]},
    gemini: {"contents": PARTS, "tools": [{"functionDeclarations": [{"name": name} for name in "ab"]}]},
}
BEGUN = {"role": "assistant", "content": "1, 2,"}
NAMED = {"tool_choice": "required", "allowed_tools": ["b"]}
PREFILLED = {"prefill": "1, 2,"}


class Choice(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")
    colour: Literal["red", "teal"]


SCHEMA = Choice.model_json_schema()


def calling(**config):
    return {"toolConfig": {"functionCallingConfig": config}}


def allowed(mode, *tools):
    return {"mode": mode, "tools": list(tools)}


@pytest.mark.parametrize(
    ("dialect", "fields", "expected"),
    [
        (chat, {"tool_choice": "none"}, {"tool_choice": "none"}),
        (chat, {"tool_choice": {"type": "function", "function": {"name": "b"}}}, NAMED),
        (
            chat,
            {"tool_choice": {"type": "allowed_tools", "allowed_tools": allowed("auto", {"function": {"name": "a"}})}},
            {"allowed_tools": ["a"]},
        ),
        (chat, {"parallel_tool_calls": False, "n": 3}, {"parallel_tool_calls": False, "n": 3}),
        (chat, {"response_format": {"type": "json_object"}}, {"schema": {"type": "object"}}),
        (chat, {"logprobs": True}, {"top_logprobs": 0}),
        (chat, {"reasoning_effort": "none"}, {"thinking": False}),
        (chat, {"reasoning": {"effort": "low"}}, {"thinking": True}),
        (chat, {"thinking": {"type": "disabled"}}, {"thinking": False}),
        (chat, {"chat_template_kwargs": {"enable_thinking": False}}, {"thinking": False}),
        (chat, {"messages": [*HELLO, BEGUN], "continue_final_message": True}, PREFILLED),
        (chat, {"messages": [*HELLO, BEGUN | {"prefix": True}]}, PREFILLED),
        (responses, {"tool_choice": {"type": "function", "name": "b"}}, NAMED),
        (responses, {"tool_choice": {"type": "allowed_tools", **allowed("required", {"name": "b"})}}, NAMED),
        (responses, {"parallel_tool_calls": False}, {"parallel_tool_calls": False}),
        (responses, {"reasoning": {"effort": "none"}}, {"thinking": False}),
        (responses, {"reasoning": {"summary": "auto"}}, {}),
        (responses, {"include": ["message.output_text.logprobs"]}, {"top_logprobs": 0}),
        (anthropic_messages, {"tool_choice": {"type": "tool", "name": "b"}}, NAMED),
        (
            anthropic_messages,
            {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
            {"tool_choice": "required", "parallel_tool_calls": False},
        ),
        (anthropic_messages, {"thinking": {"type": "disabled"}}, {"thinking": False}),
        (anthropic_messages, {"thinking": {"type": "adaptive"}}, {"thinking": True}),
        (
            anthropic_messages,
            {"output_format": {"type": "json_schema", "schema": SCHEMA}},
            {"schema": SCHEMA, "strict_schema": True},
        ),
        (anthropic_messages, {"messages": [*HELLO, BEGUN]}, PREFILLED),
        (gemini, calling(mode="ANY", allowed_function_names=["b"]), NAMED),
        (gemini, calling(mode="NONE"), {"tool_choice": "none"}),
        (gemini, calling(mode="VALIDATED"), {"strict_tools": ["a", "b"]}),
        (gemini, {"generationConfig": {"thinkingConfig": {"thinking_budget": 0}}}, {"thinking": False}),
        (gemini, {"generationConfig": {"thinkingConfig": {"thinkingLevel": "high"}}}, {"thinking": True}),
        (gemini, {"generationConfig": {"responseMimeType": "application/json"}}, {"schema": {"type": "object"}}),
        (gemini, {"contents": [*PARTS, {"role": "model", "parts": [{"text": "1, 2,"}]}]}, PREFILLED),
    ],
)
def test_an_option_changes_just_its_part_of_the_request(dialect, fields, expected):
    dialect.SUPPORT.enforce(BODIES[dialect] | fields)
    assert vars(dialect.decode(BODIES[dialect] | fields)) == vars(dialect.decode(BODIES[dialect])) | expected


@pytest.mark.parametrize(
    ("dialect", "tool"),
    [
        (chat, {"function": {"name": "a", "strict": True}}),
        (responses, {"type": "namespace", "name": "n", "tools": [{"name": "a", "strict": True}]}),
        (anthropic_messages, {"name": "a", "strict": True}),
    ],
)
def test_a_strict_tool(dialect, tool):
    loose = {"function": {"name": "b"}} if dialect is chat else {"name": "b"}
    request = dialect.decode(BODIES[dialect] | {"tools": [tool, loose]})
    assert request.strict_tools == [request.tools[0].name]


@pytest.mark.parametrize(
    ("dialect", "fields", "message"),
    [
        (chat, {"tool_choice": {"type": "function", "function": {"name": "c"}}}, "names `c`"),
        (chat, {"tool_choice": "required", "tools": []}, "no tool is offered"),
        (chat, {"continue_final_message": True}, "a prefill must be an assistant message"),
        (chat, {"add_generation_prompt": False}, "only with `continue_final_message`"),
        (chat, {"n": 0}, "`n` must be from 1 to 128"),
        (responses, {"top_logprobs": 21}, "`top_logprobs` must be from 0 to 20"),
        (gemini, {"generationConfig": {"responseMimeType": "text/x.enum"}}, "`responseMimeType` must be one of"),
    ],
)
def test_an_option_that_cannot_be_met_is_refused(dialect, fields, message):
    with pytest.raises(ApiError, match=message):
        dialect.decode(BODIES[dialect] | fields)


def test_a_gemini_schema_becomes_a_json_schema():
    properties = {
        "type": {"any_of": [{"type": "STRING", "max_length": "3"}, {"ref": "#/defs/n"}]},
        "first_name": {"type": "ARRAY", "items": {"type": "STRING", "enum": ["A"]}, "nullable": True},
    }
    schema = {"properties": properties, "propertyOrdering": ["first_name"], "defs": {"n": {"type": "INTEGER"}}}
    expected = {
        "first_name": {"anyOf": [{"type": "array", "items": {"type": "string", "enum": ["A"]}}, {"type": "null"}]},
        "type": {"anyOf": [{"type": "string", "maxLength": 3}, {"$ref": "#/$defs/n"}]},
    }
    assert json.dumps(json_schema(schema)) == json.dumps({"properties": expected, "$defs": {"n": {"type": "integer"}}})


def with_file(dialect, media_type, content):
    data = base64.b64encode(content).decode()
    file = {"filename": "gate.txt", "file_data": f"data:{media_type};base64,{data}"}
    if dialect is gemini:
        return {
            "contents": [{"parts": [{"inlineData": {"mimeType": media_type, "data": data, "displayName": "gate.txt"}}]}]
        }
    source = {"type": "base64", "media_type": media_type, "data": data}
    key, block = {
        chat: ("messages", {"type": "file", "file": file}),
        responses: ("input", {"type": "input_file", **file}),
        anthropic_messages: ("messages", {"type": "document", "title": "gate.txt", "source": source}),
    }[dialect]
    return {key: [{"role": "user", "content": [block]}]}


@pytest.mark.parametrize("dialect", BODIES)
def test_a_text_file_reaches_the_model_and_any_other_is_refused(dialect):
    body = with_file(dialect, "text/plain", "The code is 4417 🙂".encode())
    dialect.SUPPORT.enforce(body)
    assert dialect.decode(body).messages[0].content == "<document>\ngate.txt\nThe code is 4417 🙂\n</document>"
    for media_type, content in [("application/pdf", b"%PDF-1.4"), ("application/zip", b"PK\x03\xff")]:
        with pytest.raises(ApiError, match=media_type):
            dialect.decode(with_file(dialect, media_type, content))


def test_anthropics_documents_search_results_and_failed_tools():
    pdf = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AA=="}}
    blocks = [
        {"type": "tool_result", "tool_use_id": "1", "is_error": True, "content": [pdf]},
        {"type": "document", "context": "Old.", "source": {"type": "text", "media_type": "text/plain", "data": "A"}},
        {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": "B"}]}},
        {"type": "search_result", "title": "T", "source": "S", "content": [{"type": "text", "text": "C"}]},
    ]
    result, said = anthropic_messages.decode({"messages": [{"role": "user", "content": blocks}]}).messages
    assert result.content == "[error] [application/pdf omitted]"
    assert said.content == "\n".join(f"<document>\n{text}\n</document>" for text in ("Old.\nA", "B", "T\nS\nC"))


def test_a_speakers_name_reaches_the_model_and_leaves_its_own_replies_alone():
    messages = [{"role": role, "name": "ada", "content": "Hi."} for role in ("user", "assistant")]
    assert [message.content for message in chat.decode({"messages": messages}).messages] == ["ada: Hi.", "Hi."]


@dataclass
class Clients:
    openai: openai.AsyncOpenAI
    anthropic: anthropic.AsyncAnthropic
    google: genai.client.AsyncClient


@asynccontextmanager
async def clients_of(renderer, engine):
    async with (
        running_proxy(scripted_backend(renderer, engine)) as proxy,
        openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key=KEY, max_retries=0) as first,
        anthropic.AsyncAnthropic(base_url=proxy.url, api_key=KEY, max_retries=0) as second,
        genai.Client(vertexai=False, api_key=KEY, http_options={"base_url": proxy.url}).aio as third,
    ):
        yield Clients(first, second, third)


@pytest.fixture
async def clients(renderer, tiny_model):
    """A random model, which writes JSON or calls only where it is made to."""
    engine = EmbeddedEngine(tiny_model, EngineSettings(), "float32", "cpu")
    async with clients_of(renderer, engine) as clients:
        yield clients
    await engine.close()


async def test_each_client_parses_a_typed_result_and_a_forced_call(clients):
    completion = await clients.openai.chat.completions.parse(model="m", messages=HELLO, response_format=Choice)
    response = await clients.openai.responses.parse(model="m", input=HELLO, text_format=Choice)
    message = await clients.anthropic.messages.parse(model="m", messages=HELLO, max_tokens=200, output_format=Choice)
    config = {"response_mime_type": "application/json", "response_json_schema": SCHEMA}
    generated = await clients.google.models.generate_content(model="m", contents="hello", config=config)
    parsed = [completion.choices[0].message.parsed, response.output_parsed, message.parsed_output]
    assert all(isinstance(each, Choice) for each in parsed) and Choice(**generated.parsed)

    tools = [{"name": name, "input_schema": SCHEMA} for name in "ab"]
    choice = {"type": "tool", "name": "b", "disable_parallel_tool_use": True}
    message = await clients.anthropic.messages.create(
        model="m", messages=HELLO, max_tokens=200, tools=tools, tool_choice=choice
    )
    (use,) = message.content
    assert (message.stop_reason, use.name) == ("tool_use", "b") and Choice(**use.input)


@pytest.mark.parametrize("stream", [False, True])
async def test_several_replies_with_their_log_probabilities(clients, stream):
    json_format = {"type": "json_schema", "name": "c", "schema": SCHEMA}
    chat_body = {"model": "m", "messages": HELLO, "n": 2, "logprobs": True, "top_logprobs": 1}
    chat_body["response_format"] = {"type": "json_schema", "json_schema": {"name": "c", "schema": SCHEMA}}
    responses_body = {"model": "m", "input": HELLO, "top_logprobs": 1, "text": {"format": json_format}}
    config = {"candidate_count": 2, "response_logprobs": True, "logprobs": 1, "response_json_schema": SCHEMA}
    google = {"model": "m", "contents": "hello", "config": config}
    if stream:
        async with clients.openai.chat.completions.stream(
            **chat_body, stream_options={"include_usage": True}
        ) as events:
            completion = await events.get_final_completion()
        async with clients.openai.responses.stream(**responses_body) as events:
            response = await events.get_final_response()
        generated = [chunk async for chunk in await clients.google.models.generate_content_stream(**google)][-1]
    else:
        completion = await clients.openai.chat.completions.create(**chat_body)
        response = await clients.openai.responses.create(**responses_body)
        generated = await clients.google.models.generate_content(**google)

    assert [choice.index for choice in completion.choices] == [each.index for each in generated.candidates] == [0, 1]
    listings = [(choice.message.content, choice.logprobs.content) for choice in completion.choices]
    assert completion.usage.completion_tokens == sum(len(tokens) + 1 for _, tokens in listings)
    for text, tokens in [*listings, (response.output_text, response.output[0].content[0].logprobs)]:
        assert b"".join(bytes(token.bytes) for token in tokens).decode().strip() == text
        assert all(token.logprob <= token.top_logprobs[0].logprob + 1e-6 for token in tokens)
    for candidate in generated.candidates:
        chosen = candidate.logprobs_result.chosen_candidates
        assert "".join(each.token for each in chosen).strip() == candidate.content.parts[0].text
        assert candidate.avg_logprobs == pytest.approx(sum(each.log_probability for each in chosen) / len(chosen))


async def test_a_prefill_is_continued(renderer):
    engine = ScriptedEngine(" 3")
    async with clients_of(renderer, engine) as clients:
        message = await clients.anthropic.messages.create(model="m", messages=[*HELLO, BEGUN], max_tokens=9)
    assert text_of(engine.requests[0].prompt).endswith("<|im_start|>assistant\n1, 2,")
    assert message.content[0].text == " 3"


async def test_a_custom_tool_of_chat_completions(renderer):
    engine = ScriptedEngine(call("patch", input="*** a\n"), "Done.")
    grammar = {"type": "grammar", "grammar": {"syntax": "lark", "definition": "start: DIFF"}}
    request = {"model": "m", "tools": [{"type": "custom", "custom": {"name": "patch", "format": grammar}}]}
    async with clients_of(renderer, engine) as clients:
        message = (await clients.openai.chat.completions.create(**request, messages=HELLO)).choices[0].message
        (used,) = message.tool_calls
        result = {"role": "tool", "tool_call_id": used.id, "content": "ok"}
        await clients.openai.chat.completions.create(**request, messages=[*HELLO, message, result])
    assert (used.type, used.custom.name, used.custom.input) == ("custom", "patch", "*** a\n")
    first, second = engine.sampled
    assert "start: DIFF" in text_of(first) and second[: len(first)] == first


async def test_each_client_lists_and_gets_the_model(renderer):
    async with clients_of(renderer, ScriptedEngine()) as clients:
        for client in (clients.openai, clients.anthropic):
            assert [model.id async for model in client.models.list()] == ["scripted"]
            assert (await client.models.retrieve("org/any")).id == "org/any"
        assert [model.name async for model in await clients.google.models.list()] == ["models/scripted"]
        assert "generateContent" in (await clients.google.models.get(model="any")).supported_actions
        with pytest.raises(openai.AuthenticationError):
            await clients.openai.with_options(api_key="wrong").models.retrieve("any")
