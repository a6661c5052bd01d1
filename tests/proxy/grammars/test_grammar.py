"""The grammars of constrained replies, followed by llguidance itself."""

import json
import random
from dataclasses import replace

import jsonschema
import numpy as np
import pytest
from llguidance import LLMatcher
from llguidance.hf import from_tokenizer

from clawtree.core.records.messages import Message, Tool, ToolCall
from clawtree.core.records.tokens import ints
from clawtree.proxy.backends.replies import read_reply
from clawtree.proxy.chat import ApiError, ChatRequest
from clawtree.proxy.formats.reply_syntax import CallSyntax, ReplySyntax
from clawtree.proxy.grammars.check import GrammarChecker
from clawtree.proxy.grammars.grammar import is_constrained, reply_grammar
from clawtree.proxy.rendering.family_renderer import load_renderer
from tests.support.families import FAMILIES, save_family
from tests.support.models import END, make_tokenizer
from tests.support.tiers import long_except

TOKENIZER = make_tokenizer()
TOKENIZER.add_tokens(["<think>", "</think>"])
VOCABULARY = from_tokenizer(TOKENIZER)
CALL, CALL_END, THINK, THINK_END = TOKENIZER.encode("<tool_call></tool_call><think></think>")

HERMES = CallSyntax(
    first=(CALL, '\n{"name": "'),
    middle=('", "arguments": ',),
    close=("}\n", CALL_END),
    further=("\n", CALL, '\n{"name": "'),
    end=(END,),
    triggers=(CALL,),
)
SPELLED_OUT = replace(HERMES, first=('<call>{"name": "',), close=("}</call>",), further=None, triggers=("<call>",))
BARE = replace(HERMES, first=('{"name": "',), middle=('", "parameters": ',), close=("}",), further=None)
TAGGED = replace(
    HERMES,
    first=(CALL, "<function="),
    middle=(">",),
    close=("</function>", CALL_END),
    arguments="tagged",
    key_open=("<parameter=",),
    key_close=(">",),
    value_close=("</parameter>",),
)
LOOK = Tool(
    "look",
    "",
    {
        "type": "object",
        "properties": {
            "path": {"type": "string"},
            "depth": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
            "mode": {"$ref": "#/$defs/mode"},
            "modes": {"type": "array", "items": {"$ref": "#/$defs/mode"}, "uniqueItems": True},
        },
        "required": ["path"],
        "$defs": {"mode": {"enum": ["all", "some"]}},
    },
)
LOOK_UP = Tool("look_up", "", {"type": "object", "properties": {}})
ANSWER = {"type": "object", "properties": {"name": {"type": "string"}, "number": {"type": "integer"}}}
REQUIRED = {"tool_choice": "required"}
ONLY_LOOK = {"allowed_tools": ["look"]}


def grammar_of(calls=HERMES, thinking="none", **fields):
    request = ChatRequest([Message("user", "Go.")], **{"tools": [LOOK, LOOK_UP]} | fields)
    assert is_constrained(request)
    return reply_grammar(request, ReplySyntax(thinking, (THINK,), (THINK_END, "\n\n"), (), (END,), calls))


def accepts(grammar, text):
    matcher = LLMatcher(VOCABULARY, grammar, log_level=0)
    assert not matcher.get_error()
    return matcher.consume_tokens([*TOKENIZER.encode(text), END])


def call(name="look", **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def tagged(**arguments):
    written = "".join(f"<parameter={key}>{value}</parameter>" for key, value in arguments.items())
    return f"<tool_call><function=look>{written}</function></tool_call>"


ONE = call(path="a")
TWO = f"{ONE}\n{call('look_up')}"
SPELLED = '<call>{"name": "look", "arguments": {"path": "a"}}</call>'


@pytest.mark.parametrize(
    ("fields", "good", "bad"),
    [
        (REQUIRED, [ONE, TWO, call(path="", depth=None, mode="all")], ["Hi", "", call(), call("other"), call(path=1)]),
        (REQUIRED, [call("look_up")], [call("look_up", extra=1), f"Hi{ONE}"]),
        (REQUIRED | ONLY_LOOK, [ONE], [TWO, call("look_up")]),
        (REQUIRED | {"parallel_tool_calls": False}, [ONE], [TWO]),
        (REQUIRED | {"schema": ANSWER}, [ONE], ['{"number": 1}']),
        (ONLY_LOOK, ["Hi", "", ONE, f"Hi\n{ONE}"], [call("look_up"), TWO]),
        ({"strict_tools": ["look_up"]}, ["Hi", f"Hi\n{TWO}"], [call(path=1)]),
        ({"tool_choice": "none"}, ["Hi", "{}"], [ONE, f"Hi{ONE}"]),
        ({"schema": ANSWER}, ['{"number": 1}', '{"name":"a","number":1}', ONE], ["Hi", '{"number": "1"}']),
        ({"schema": ANSWER, "tool_choice": "none"}, ['{"number": 1}'], [ONE]),
        ({"schema": ANSWER, "thinking": "open"}, ["Hm.\n</think>\n\n{}", f"</think>\n\n{ONE}"], ["{}", "Hm."]),
        ({"schema": ANSWER, "thinking": "optional"}, ["<think>Hm.</think>\n\n{}", "{}"], ["Hm.</think>\n\n{}"]),
        ({"calls": SPELLED_OUT, "tool_choice": "none"}, ["a <cal", "a < b"], [SPELLED, f"Hi {SPELLED}"]),
        ({"calls": SPELLED_OUT} | ONLY_LOOK, ["Hi", SPELLED, f"Hi {SPELLED}"], [SPELLED.replace("look", "look_up")]),
        (
            {"calls": BARE, "schema": ANSWER | {"additionalProperties": False}},
            ['{"name": "look", "parameters": {"path": "a"}}', '{"name": "Ada", "number": 1}', '{"number": 1}'],
            ['{"name": "Ada", "parameters": {}}'],
        ),
        (
            {"calls": TAGGED} | REQUIRED,
            [tagged(path='a "b"\n<c>'), tagged(path="", depth=3, mode="all", modes='["some"]')],
            [tagged(), tagged(path="a", depth="x"), tagged(path="a", mode="no"), tagged(path="a", modes='["no"]')],
        ),
    ],
)
def test_a_grammar_takes_the_replies_that_meet_the_request_and_no_others(fields, good, bad):
    grammar = grammar_of(**fields)
    assert [text for text in good if not accepts(grammar, text)] == []
    assert [text for text in bad if accepts(grammar, text)] == []


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        (REQUIRED | {"tools": []}, "none of the request's tools"),
        (REQUIRED | {"calls": None}, "cannot be constrained"),
        ({"schema": ANSWER, "prefill": "{"}, "prefill"),
        ({"schema": {"enum": list(range(200_000))}}, "more than 512 kB"),
    ],
)
def test_a_request_that_no_grammar_can_meet_is_refused(fields, reason):
    with pytest.raises(ApiError, match=reason) as refusal:
        grammar_of(**fields)
    assert refusal.value.status == 400


@pytest.mark.parametrize("schema", [{"const": "hello " * 50_000}, {"type": "string", "pattern": "^a{1000000000}$"}])
def test_no_mask_looks_ahead_through_a_schemas_fixed_text(schema):
    matcher = LLMatcher(VOCABULARY, grammar_of(schema=schema, tools=[]), log_level=0)
    assert matcher.compute_ff_tokens() == []
    assert any(matcher.compute_bitmask()) and not matcher.is_error()


CHAIN = {f"d{number}": {"$ref": f"#/$defs/d{number + 1}"} for number in range(12_000)} | {"d12000": {}}


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ({"type": "integer", "minimum": 2, "maximum": 1}, "minimum"),
        ({"$ref": "#/$defs/missing"}, "missing"),
        ({"$ref": "#/$defs/d0", "$defs": CHAIN}, "too deeply nested"),  # It overflows llguidance's stack.
    ],
)
async def test_a_schema_that_does_not_compile_is_refused_with_the_reason(schema, reason):
    checker = GrammarChecker()
    with pytest.raises(ApiError, match=reason) as refusal:
        await checker.check(grammar_of(schema=schema))
    assert refusal.value.status == 400
    await checker.check(grammar_of(schema=ANSWER))


def random_reply(renderer, vocabulary, grammar, draws):
    """Sample under the grammar's masks. Free text is steered to the endings that the formats use."""
    matcher = LLMatcher(vocabulary, grammar, log_level=0)
    endings = ['"', "\n</parameter>\n", "\n</think>\n\n", "</", "\n", "}", "]"]
    tokens = ints()
    while not tokens or tokens[-1] not in renderer.stop_tokens:
        allowed = np.flatnonzero(np.frombuffer(matcher.compute_logit_bias(), np.uint8)).tolist()
        controls = [token for token in allowed if token in renderer.control_ids]
        ending = vocabulary.tokenize_str(draws.choice(endings))
        chosen = [draws.choice(controls if controls and draws.random() < 0.5 else allowed)]
        if draws.random() < 0.5 and matcher.validate_tokens(ending) == len(ending):
            chosen = ending
        assert matcher.consume_tokens(chosen) and len(tokens) < 5000, vocabulary.decode_str(list(tokens))
        tokens += ints(chosen)
    return tokens


@pytest.mark.parametrize("name", long_except(list(FAMILIES), "qwen3_6"))
def test_a_family_reads_back_what_its_grammar_allows_and_may_write_as_it_is_used_to(name, tmp_path):
    family = FAMILIES[name]
    renderer = load_renderer(save_family(tmp_path, family), family.name)
    vocabulary = from_tokenizer(renderer.tokenizer)
    answer = ANSWER | {"additionalProperties": False}
    parameters = LOOK.parameters | {"properties": LOOK.parameters["properties"] | {"modes": {"type": "boolean"}}}
    tools = [Tool("look", "Looks.", parameters), LOOK_UP]
    own_call = Message("assistant", tool_calls=[ToolCall("call1", "look", '{"path": "a b", "depth": 2}')])
    draws = random.Random(0)
    for fields in (REQUIRED, {"schema": answer}, {"schema": answer, "thinking": True}, {"tool_choice": "none"}):
        request = ChatRequest([Message("user", "Go.")], tools, **fields)
        grammar = reply_grammar(request, renderer.syntax(request))
        for _ in range(8):
            tokens = random_reply(renderer, vocabulary, grammar, draws)
            message = read_reply(renderer, request, tokens, stopped=True).message
            assert message.tool_calls or fields != REQUIRED, renderer.decode(tokens)
            for made in message.tool_calls:
                (tool,) = (tool for tool in tools if tool.name == made.name)
                jsonschema.validate(json.loads(made.arguments), tool.parameters)
            if request.schema and not message.tool_calls:
                jsonschema.validate(json.loads(message.content), answer)
        own = [Message("assistant", '{"number": 1}')] if fields != REQUIRED else []
        # Under the grammar, Gemma 4's arguments are JSON, and DeepSeek-V4 marks each as a string.
        if request.tool_choice != "none" and family.format not in ("gemma-4", "dsml"):
            own.append(own_call)
        for reply in own:
            written = renderer.write(reply, request)
            assert LLMatcher(vocabulary, grammar, log_level=0).consume_tokens(list(written)), renderer.decode(written)
