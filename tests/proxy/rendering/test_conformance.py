"""Every family against its real chat template."""

import json
import random
from dataclasses import replace
from functools import cache

import pytest

from clawtree.api import InputError
from clawtree.core.records.messages import Message, Tool, ToolCall
from clawtree.core.records.rollout import Call
from clawtree.core.records.tokens import ints
from clawtree.proxy.backends.prompts import build_prompt
from clawtree.proxy.backends.replies import read_reply
from clawtree.proxy.chat import ApiError, ChatRequest
from clawtree.proxy.formats import tagged_calls
from clawtree.proxy.rendering.conformance import EVERY_TYPE, TOOL, check_renderer
from clawtree.proxy.rendering.control_tokens import unescape
from clawtree.proxy.rendering.demonstrations import Demonstration, tokenize_demonstrations
from clawtree.proxy.rendering.family_renderer import load_renderer
from clawtree.proxy.rendering.renderer import Renderer
from clawtree.proxy.sessions.call_tree import CallTree
from tests.support.families import FAMILIES, family_tokenizer, save_family

EVERY_FAMILY = pytest.mark.parametrize("family", FAMILIES)
EVERY_FORMAT = pytest.mark.parametrize("family", {each.format: name for name, each in FAMILIES.items()}.values())
QUESTION = Message("user", "Go.")


@cache
def renderer_of(family):
    return Renderer(family_tokenizer(FAMILIES[family]))


def text_of(renderer, tokens):
    return renderer.tokenizer.decode(list(tokens))


def failures(renderer):
    return {finding.name: finding.detail for finding in check_renderer(renderer) if not finding.passed}


def record(renderer, tree, request, text):
    """Put a call in the tree as the proxy does. Return its prompt and its parsed reply."""
    history, prompt = build_prompt(renderer, tree, request)
    tokens = renderer.spell((text, *renderer.syntax(request).answer_end))
    message = read_reply(renderer, request, tokens, stopped=True).message
    tree.record(history, Call(reply=tokens), message, prompt)
    return prompt.tokens, message


@EVERY_FAMILY
@pytest.mark.parametrize("by", ["hub name", pytest.param("folder", marks=pytest.mark.slow)])
def test_a_family_conforms_to_its_template(tmp_path, family, by):
    family = FAMILIES[family]
    renderer = load_renderer(save_family(tmp_path, family), family.name if by == "hub name" else str(tmp_path))
    thinking = renderer.thinking
    modes = ("off", "on") if thinking.switchable else ("never", "always")
    assert (renderer.format.name, modes[thinking.default]) == (family.format, family.thinking)
    assert failures(renderer) == {}


@pytest.mark.parametrize(
    ("check", "part", "name", "broken"),
    [
        ("prompts", "renderer", "bridge", lambda *_: ints([1, 2, 3])),
        ("tool calls", "values", "typed_value", lambda text, _: text),
        ("thinking", "format", "thoughts", lambda *_: []),
        ("control tokens", "control", "escape", lambda value: value),
        ("control tokens", "renderer", "decode_escaped", None),
        ("sft", "renderer", "_answer_lead", "<|im_end|>\n<|im_start|>assistant\n"),
    ],
)
def test_each_check_can_fail(monkeypatch, check, part, name, broken):
    renderer = Renderer(family_tokenizer(FAMILIES["qwen3_6"]))
    parts = {"renderer": renderer, "format": renderer.format, "control": renderer._control, "values": tagged_calls}
    monkeypatch.setattr(parts[part], name, broken or (lambda tokens, _: renderer.decode(tokens)))
    assert check in failures(renderer)


@EVERY_FAMILY
def test_a_prefill_is_continued_and_its_echo_keeps_the_tokens(family):
    renderer = renderer_of(family)
    tree = CallTree()
    request = ChatRequest([QUESTION], prefill="1, 2,", thinking=True)
    prompt, reply = record(renderer, tree, request, " 3 <think>")
    assert text_of(renderer, prompt).endswith("1, 2,")
    assert (reply.content, reply.reasoning) == (" 3 <think>", "")
    assert renderer.syntax(request).thinking == "none"
    if renderer.thinking.start(True, False).position == "open":
        assert renderer.format.thinking_close in text_of(renderer, prompt).rpartition("Go.")[2]

    first = prompt + tree.calls[0].reply
    later = [Message("assistant", "1, 2, 3 <think>"), Message("user", "More.")]
    continued, _ = record(renderer, tree, ChatRequest([QUESTION, *later], thinking=True), "4")
    assert continued[: len(first)] == first
    rewritten, _ = record(renderer, tree, ChatRequest([Message("user", "Do."), *later], thinking=True), "4")
    assert text_of(renderer, rewritten) == text_of(renderer, continued).replace("Go.", "Do.")


@EVERY_FAMILY
def test_thinking_is_turned_off_for_every_model_and_never_refused(family):
    renderer = renderer_of(family)
    default, on, off = (text_of(renderer, renderer.render([QUESTION], [], asked)) for asked in (None, True, False))
    thinking = FAMILIES[family].thinking
    assert default == (off if thinking == "off" else on)
    assert (on == off) == (thinking == "never")
    if thinking == "always":
        assert off.startswith(on) and off.rstrip().endswith(renderer.format.thinking_close)
    if thinking == "never":
        with pytest.raises(InputError, match="no thinking to turn on"):
            renderer.require_thinking(True)


@pytest.mark.parametrize(("family", "continues"), [("qwen3_6", True), ("gemma4_v5", False), ("qwen3_8", False)])
def test_a_switch_of_thinking_starts_a_branch_only_if_it_is_in_the_system_turn(family, continues):
    renderer = renderer_of(family)
    tree = CallTree()
    first, reply = record(renderer, tree, ChatRequest([QUESTION], thinking=False), "Yes.")
    messages = [QUESTION, reply, Message("user", "Why?")]
    second, _ = record(renderer, tree, ChatRequest(messages, thinking=True), "So.")
    assert (second[: len(first)] == first) == continues
    assert continues or second == renderer.render(messages, [], True)


@EVERY_FAMILY
def test_no_part_of_an_awkward_history_is_lost_or_refused(family):
    calls = [ToolCall(f"call{n}", f"tool{n}", json.dumps({"key": f"value{n}"})) for n in (1, 2)]
    messages = [
        Message("system", "system1"),
        Message("assistant", "greeting1"),
        Message("user", "context1"),
        Message("user", "task1"),
        Message("assistant", "remark1"),
        Message("assistant", "plan1", "A thought.", calls),
        Message("tool", "result1", tool_call_id="call1"),
        Message("tool", "result2", tool_call_id="call2"),
        Message("system", "reminder1"),
        Message("tool", "stray1", tool_call_id="call3"),
    ]
    renderer = renderer_of(family)
    text = text_of(renderer, renderer.render(messages, [TOOL]))
    parts = [message.content for message in messages] + ["value1", "value2", TOOL.description]
    assert [part for part in parts if text.count(part) != 1] == []


@EVERY_FAMILY
def test_sft_trains_a_thought_unless_thinking_is_off(family):
    renderer = renderer_of(family)
    lessons = [Demonstration(ChatRequest([QUESTION]), Message("assistant", "Four.", "Two and two."), True)]
    for thinking in (None, False):
        forced = tokenize_demonstrations(renderer, lessons, 10**6, thinking=thinking)
        text = text_of(renderer, forced.calls[0].reply)
        assert (forced.unreadable, "Four." in text, "Two and two." in text) == (0, True, thinking is None)


@EVERY_FAMILY
def test_a_call_that_is_spelled_from_the_syntax_is_read(family):
    renderer = renderer_of(family)
    request = ChatRequest([QUESTION], [TOOL], thinking=False)
    syntax = renderer.syntax(request).calls
    arguments = ('{"text": "a", "count": 2}',)
    if syntax.arguments == "tagged":
        pairs = [("text", "a"), ("count", "2")]
        tagged = [(*syntax.key_open, key, *syntax.key_close, value, *syntax.value_close) for key, value in pairs]
        arguments = tagged[0] + tagged[1]
    call = (TOOL.name, *syntax.middle, *arguments, *syntax.close)
    second = (*syntax.further, *call) if syntax.further else ()
    tokens = renderer.spell((*syntax.first, *call, *second, *syntax.end))
    reply = read_reply(renderer, request, tokens, stopped=True).message
    assert tokens[-1] in renderer.stop_tokens and reply.content == ""
    assert [each.arguments for each in reply.tool_calls] == ['{"text":"a","count":2}'] * (2 if second else 1)


def random_schema(draws, depth=0):
    if depth > 3 or draws.random() < 0.3:
        return draws.choice([3, None, True, "string", "null", "array", "#", "#/properties/text", "#/x/y", 0.5, [], {}])
    if draws.random() < 0.2:
        return [random_schema(draws, depth + 1) for _ in range(2)]
    keys = ["type", "anyOf", "oneOf", "allOf", "$ref", "enum", "const", "properties", "required", "items", "text"]
    return {key: random_schema(draws, depth + 1) for key in draws.sample([*keys, "additionalProperties"], 3)}


@pytest.mark.slow
@EVERY_FORMAT
def test_no_reply_and_no_schema_makes_a_parser_raise(family):
    renderer = renderer_of(family)
    draws = random.Random(0)
    asked = ChatRequest([QUESTION], [TOOL], thinking=True)
    whole = list(renderer.write(Message("assistant", "Well.", "Hm.", [EVERY_TYPE, EVERY_TYPE]), asked))
    odd = ["[" * 2000, '{"a":' * 2000, "9" * 5000, "1e999", "NaN", r"\ud83d", "\0", "{1: {2}}", "-" * 3000 + "1"]
    pieces = [[token] for token in renderer.control_ids] + [renderer.tokenizer.encode(text) for text in odd]
    called = 0
    for _ in range(120):
        tokens = list(whole)
        for _ in range(draws.randrange(4)):
            at = draws.randrange(len(tokens) + 1)
            tokens[at : at + draws.choice([0, 1, 9, 999])] = draws.choice([*pieces, [], [draws.randrange(256)]])
        properties = {key: random_schema(draws) for key in TOOL.parameters["properties"]}
        tool = Tool(TOOL.name, "", draws.choice([{"properties": properties}, {"anyOf": random_schema(draws)}]))
        stop = draws.choice([[], [], ["\n"], ["</tool_call>", "世"]])
        request = replace(asked, tools=[tool], stop=stop, parallel_tool_calls=draws.random() < 0.9)
        reply = read_reply(renderer, request, ints(tokens), stopped=False)
        everything = json.dumps([reply.message.content, reply.message.reasoning])
        assert reply.length <= len(tokens) and unescape(everything) == everything
        for call in reply.message.tool_calls:
            assert isinstance(json.loads(call.arguments.encode()), dict) and unescape(call.arguments) == call.arguments
        called += bool(reply.message.tool_calls)
    assert called > 10


@EVERY_FORMAT
def test_a_schema_that_the_template_cannot_write_is_the_requests_error(family):
    draws = random.Random(0)
    for _ in range(20):
        tool = Tool("odd", "", {"type": "object", "properties": {"key": random_schema(draws)}, "required": 3})
        try:
            assert renderer_of(family).render([QUESTION], [tool])
        except ApiError as error:
            assert error.status == 400
