"""Replies as the models write them, beyond what their templates do."""

import json

import orjson
import pytest

from clawtree.core.records.messages import Message, Tool
from clawtree.core.records.tokens import ints
from clawtree.proxy.arguments import arguments_of
from clawtree.proxy.backends.replies import read_reply
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.formats.typed_values import allowed_types, typed_value
from clawtree.proxy.rendering.tool_format import parse_reply
from tests.proxy.rendering.test_conformance import renderer_of

LOOK = Tool("look", "Looks.", {"type": "object", "properties": {"city": {"type": "string"}}})
OSLO = ("look", {"city": "Oslo"})
HERMES = '<tool_call>\n{"name": "look", "arguments": {"city": "Oslo"}}\n</tool_call>'
ANALYSIS = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>"


def read(family, text, **fields):
    """The reply, and the text of the tokens that are kept. A `¦` parts what is tokenised apart."""
    renderer = renderer_of(family)
    tokens = ints(token for piece in text.split("¦") for token in renderer.tokenizer.encode(piece))
    reply = read_reply(renderer, ChatRequest([Message("user", "Go.")], [LOOK], **fields), tokens, stopped=False)
    return reply.message, renderer.tokenizer.decode(list(tokens[: reply.length]))


def calls_of(message):
    return [(call.name, json.loads(call.arguments)) for call in message.tool_calls]


def xml(value):
    return f"<tool_call>\n<function=look>\n<parameter=city>\n{value}\n</parameter>\n</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("family", "text", "content", "calls"),
    [
        ("qwen3", f"Before.\n{HERMES}\nAfter.", "Before.\n\nAfter.", [OSLO]),
        ("qwen3", HERMES.replace("arguments", "parameters"), "", [OSLO]),
        ("qwen3", HERMES.replace("arguments", "args"), None, []),
        ("qwen3", HERMES.replace("Oslo", "</tool_call>"), "", [("look", {"city": "</tool_call>"})]),
        ("qwen3", HERMES.replace("tool_", "tool¦_"), HERMES, []),
        ("qwen3", "A turn ends with <|im¦_end|>.", "A turn ends with <|im_end|>.", []),
        ("qwen3_coder", xml("a\n</parameter>\nb"), "", [("look", {"city": "a\n</parameter>\nb"})]),
        ("qwen3_coder", xml("<tool_call></tool_call>"), "", [("look", {"city": "<tool_call></tool_call>"})]),
        ("qwen3_coder", xml("a\n</parameter>\n<parameter=city>\nb"), None, []),
        ("qwen3_coder", "<tool_call>\n<function=look>\n" + xml("Oslo"), "<tool_call>\n<function=look>", [OSLO]),
        ("llama3_2", '<|python_tag|>{"name": "look", "parameters": {"city": "Oslo"}}<|eom_id|>', "", [OSLO]),
        ("llama3_2", "; ".join(['{"name": "look", "parameters": {"city": "Oslo"}}'] * 2), "", [OSLO, OSLO]),
        ("llama3_2", '{"name": "Ada", "parameters": {}}', None, []),
        ("llama3_2", '{"name": "look"}', None, []),
        ("gemma4_v5", '<|tool_call>call:look{city:<|"|>a,b:}<|"|>}<tool_call|>', "", [("look", {"city": "a,b:}"})]),
        (
            "gptoss",
            f"{ANALYSIS}<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
            '<|channel|>commentary to=functions.look <|constrain|>json<|message|>{"city":"Oslo"}<|call|>',
            "Wait.",
            [OSLO],
        ),
        ("gptoss", f"{ANALYSIS}{ANALYSIS}{FINAL}Yes.<|return|>", "Yes.", []),
        ("gptoss", f"{ANALYSIS}<|channel|>fin", "", []),
    ],
)
def test_calls_and_text(family, text, content, calls):
    message, _ = read(family, text)
    assert message.content == (text if content is None else content)
    assert calls_of(message) == calls


@pytest.mark.parametrize(
    ("family", "thought"),
    [
        ("qwen3", "<think>\nNot Seen: yet.\n</think>\n\n"),
        ("qwen3_6", "Not </thi¦nk> Seen:\n</think>\n\n"),
        ("gemma4_v5", "<|channel>thought\nSeen:\n<channel|>"),
        ("gptoss", ANALYSIS.replace("Hm.", "Seen:\n") + FINAL),
    ],
)
def test_a_stop_string_applies_only_outside_the_thinking(family, thought):
    message, kept = read(family, f"{thought}Act <|im¦_end|> Seen: made up", stop=["Seen:", "\n"])
    assert "Seen:" in message.reasoning
    assert message.content == "Act <|im_end|> "
    assert kept == f"{thought}Act <|im_end|> Seen:".replace("¦", "")


def test_a_call_that_the_request_does_not_allow_stays_text():
    for fields in ({"tool_choice": "none"}, {"allowed_tools": ["other"]}):
        assert read("qwen3", HERMES, **fields)[0] == Message("assistant", HERMES)


def test_without_parallel_calls_a_reply_ends_behind_its_first():
    first = f"<think>\nOr {HERMES.replace('Oslo', 'Rome')}?\n</think>\n\n{HERMES}"
    message, kept = read("qwen3", f"{first}\n{HERMES.replace('Oslo', 'Bern')}<|im_end|>", parallel_tool_calls=False)
    assert (calls_of(message), kept) == ([OSLO], first)


def test_a_long_integer_reaches_every_api_exactly():
    number = 10**30 + 1
    (call,) = read("qwen3", HERMES.replace('"Oslo"', str(number)))[0].tool_calls
    assert call.arguments == orjson.dumps(arguments_of(call.arguments)).decode() == f'{{"city":{number}}}'


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"type": "boolean"}, "False", False),
        ({"type": "boolean"}, "maybe", "maybe"),
        ({"type": "string"}, "null", "null"),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "None", None),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "3.10", "3.10"),
        ({"type": ["string", "number"]}, "3.10", "3.10"),
        ({"type": ["string", "number"]}, "3", 3),
        ({"type": "STRING", "nullable": True}, "12", "12"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"$ref": "#/$defs/text"}, "[1]", "[1]"),
        ({"type": "array"}, "['a', None]", ["a", None]),
        ({"type": "array"}, "[print(1)]", "[print(1)]"),
        ({"type": "integer"}, '1, "more": 2', '1, "more": 2'),
        ({"anyOf": 3}, "True", True),
    ],
)
def test_a_bare_value_gets_the_type_of_its_schema(schema, written, value):
    parameters = {"properties": {"key": schema}, "$defs": {"text": {"type": "string"}}}
    assert repr(typed_value(written, allowed_types(parameters, "key"))) == repr(value)


def test_a_files_thought_needs_no_opening_tag():
    assert parse_reply("Hm.\n</think>\n\nFour.", [], fences=False) == Message("assistant", "Four.", "Hm.")
    assert parse_reply("Write </think> there.", [], fences=False).reasoning == ""
