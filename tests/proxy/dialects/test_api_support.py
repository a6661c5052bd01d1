"""Everything in the official clients' request types is honoured, harmless or refused by name."""

import json
import re

import pytest
from anthropic.types import message_count_tokens_params, message_create_params
from anthropic.types.beta import message_count_tokens_params as beta_count_params
from anthropic.types.beta import message_create_params as beta_create_params
from google.genai import types as google
from openai.types.chat import completion_create_params
from openai.types.responses import input_token_count_params, response_create_params
from typing_extensions import TypedDict

from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects import anthropic_messages, gemini
from clawtree.proxy.dialects.openai import chat, responses
from clawtree.proxy.dialects.support.gemini import GENERATION_CONFIG
from clawtree.proxy.dialects.support.rules import Fields, Types, Values
from tests.support.client_types import classify, fields_of, listed
from tests.support.clients import HELLO, post
from tests.support.paths import ROOT
from tests.support.proxy import ScriptedEngine, running_proxy, scripted_backend


class GeminiRequest(TypedDict):
    """Google's client has no type for the body, which it builds from these."""

    contents: list[google.Content]
    systemInstruction: google.Content
    tools: list[google.Tool]
    toolConfig: google.ToolConfig
    generationConfig: google.GenerationConfig


CLIENT_TYPES = [
    (chat, completion_create_params.CompletionCreateParamsStreaming),
    (responses, response_create_params.ResponseCreateParamsStreaming),
    (responses, input_token_count_params.InputTokenCountParams),
    (anthropic_messages, message_create_params.MessageCreateParamsStreaming),
    (anthropic_messages, message_count_tokens_params.MessageCountTokensParams),
    (anthropic_messages, beta_create_params.MessageCreateParamsStreaming),
    (anthropic_messages, beta_count_params.MessageCountTokensParams),
    (gemini, GeminiRequest),
]
DIALECTS = [chat, responses, anthropic_messages, gemini]
# Schemas and a call's arguments reach the model whole, whatever they hold.
WHOLE = ("input_schema", "parameters", "responseSchema", "action", "operation")
NEVER_SENT = {"httpOptions", "shouldReturnHttpResponse", "automaticFunctionCalling", "automaticContinuation"}


@pytest.mark.parametrize(("dialect", "request_type"), CLIENT_TYPES)
def test_the_clients_types_leave_nothing_unclassified(dialect, request_type):
    verdicts = dict(classify(request_type, dialect.SUPPORT))
    assert len(verdicts) > 100
    assert [path for path, verdict in verdicts.items() if verdict is None] == []
    assert [path for path, verdict in verdicts.items() if verdict == "whole" and not path.endswith(WHOLE)] == []


def test_googles_config_holds_nothing_unclassified():
    """The client spreads these fields over the body and its `generationConfig`."""
    names = [*fields_of(google.GenerateContentConfig), *fields_of(google.CountTokensConfig)]
    assert {
        name for name in names if not listed(gemini.SUPPORT, name) and not listed(GENERATION_CONFIG, name)
    } == NEVER_SENT


def test_the_walk_finds_a_nested_field_and_a_type_that_no_list_holds():
    parts = Types({"text": Fields("type")})
    rule = Fields(messages=Types({"user": Fields("role name", content=parts)}, tag="role"))
    verdicts = dict(classify(completion_create_params.CompletionCreateParamsStreaming, rule))
    assert verdicts[".messages<user>.content<text>.type"] == "honoured"
    assert verdicts[".messages<user>.content<text>.text"] is verdicts[".messages<user>.content<file>"] is None


def unsupported(rule):
    """Values for the rule that each hold one thing that is refused or unknown, with that thing's name."""
    for name in [*rule.refused, "novelty"]:
        if isinstance(rule, Values):
            yield name, name
        else:
            yield {rule.tag: name} if isinstance(rule, Types) else {name: {"a": 1}}, name
    if isinstance(rule, Types):
        for kind, fields in rule.fields.items():
            yield from (({rule.tag: kind, **value}, name) for value, name in unsupported(fields))
    elif isinstance(rule, Fields):
        for key, nested in rule.nested.items():
            for value, name in unsupported(nested):
                yield {key: value}, name
                yield {key: [value]}, name


@pytest.mark.parametrize("dialect", DIALECTS)
def test_whatever_is_refused_or_unknown_is_named_at_any_depth(dialect):
    for body, name in unsupported(dialect.SUPPORT):
        with pytest.raises(ApiError) as refusal:
            dialect.SUPPORT.enforce(body)
        assert f"{name}`" in str(refusal.value) and refusal.value.status == 400


@pytest.mark.parametrize("empty", [None, "", [], {}])
def test_every_empty_value_asks_for_nothing(empty):
    chat.SUPPORT.enforce({"logit_bias": empty, "functions": empty, "novelty": empty})


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        (chat, {"web_search_options": {}}),
        (gemini, {"tools": [{"computerUse": {}}]}),
        (gemini, {"tools": [{"novelty": {}}]}),
    ],
)
def test_an_empty_object_that_switches_a_vendors_tool_on_is_refused(dialect, body):
    with pytest.raises(ApiError, match="function tool"):
        dialect.SUPPORT.enforce(body)


def test_a_field_that_asks_for_nothing_is_let_through():
    responses.SUPPORT.enforce({"background": False, "prompt": None, "context_management": [], "novelty": None})
    with pytest.raises(ApiError, match="novelty"):
        responses.SUPPORT.enforce({"novelty": False})


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("/v1/chat/completions", {"messages": HELLO, "logit_bias": {"1": 5}}, "`logit_bias` is not supported"),
        ("/v1/responses", {"input": [*HELLO, {"type": "mcp_call"}]}, "`input[1]` of the type `mcp_call` is not"),
        ("/v1/responses", {"input": "hi", "tools": [{"type": "web_search"}]}, "`web_search` runs on OpenAI's"),
        (
            "/v1/messages/count_tokens",
            {"messages": HELLO, "tools": [{"type": "web_search_20250305", "name": "web_search"}]},
            "`tools[0]` of the type `web_search_20250305` is not supported",
        ),
        (
            "/v1beta/models/m:streamGenerateContent",
            {"contents": [{"parts": [{"text": "hi"}]}], "tools": [{"google_search": {}}]},
            "`tools[0].google_search` is not supported",
        ),
    ],
)
async def test_the_proxy_refuses_before_it_samples(renderer, route, body, message):
    engine = ScriptedEngine("hi")
    async with running_proxy(scripted_backend(renderer, engine)) as proxy:
        status, text = await post(proxy, route, body)
    assert status == 400 and message in json.loads(text)["error"]["message"]
    assert not engine.requests


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_manual_names_every_field_of_a_request(dialect):
    manual = (ROOT / "docs/apis.md").read_text()
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", manual))))
    rule = dialect.SUPPORT
    refused = {name for name in rule.refused if dialect is not gemini or "_" not in name}
    assert (rule.honoured | rule.harmless | refused) - named == set()
