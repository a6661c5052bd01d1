"""The grammar that holds a reply to its request's `tool_choice` and JSON schema, in llguidance's Lark syntax.

A required call to the tool `look`, by a Qwen3 that may think first, gives

    start: (<[think]> TEXT? <[/think]> "\\n\\n")? (<[tool_call]> "\\n{\\"name\\": \\"look\\", ..." rule_0 ...)
    rule_0: %json {"type": "object", "properties": ...}

where `<[N]>` is the control token with id N. Text in a grammar never matches a control token.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from typing import Any

import orjson

from clawtree.core.records.messages import Message, Tool
from clawtree.proxy.chat import ApiError, ChatRequest
from clawtree.proxy.formats.reply_syntax import CallSyntax, ReplySyntax, Spelling
from clawtree.proxy.grammars.strict_schemas import (
    member,
    require_enforceable,
    require_enforceable_between_tags,
    resolved,
    without_unenforced_counts,
)

MAX_GRAMMAR_BYTES = 512 << 10
# Otherwise llguidance tokenises all the fixed text ahead for every mask, and a long constant would stall an engine.
_OPTIONS = '%llguidance {"no_forcing": true}'
_ANY_TEXT = "/(?s:.*)/"
_JSON_LEXEME = re.compile(r'"[^"]*"|[:,] ?|.', re.DOTALL)
# With free white space, a weak model can fill its whole reply with it.
_JSON_OPTIONS = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
# The prompt shows the keywords that llguidance passes over, and `strict_schemas` refuses them where more is promised.
_JSON_OPTIONS |= {"lenient": True, "coerce_one_of": True}
_OPENS_AN_OBJECT = {"additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref"}


def callable_tools(request: ChatRequest) -> list[Tool]:
    if request.tool_choice == "none":
        return []
    if request.allowed_tools is None:
        return request.tools
    allowed = set(request.allowed_tools)
    return [tool for tool in request.tools if tool.name in allowed]


def is_constrained(request: ChatRequest) -> bool:
    """Return whether the reply needs a grammar.

    One without parallel calls needs none: it is cut after its first call.
    """
    if request.schema is not None or request.tool_choice == "required":
        return True
    if request.strict_tools and request.tools:
        return True
    return len(callable_tools(request)) < len(request.tools)


def with_schema_shown(request: ChatRequest) -> ChatRequest:
    """Add the answer's schema to the system message. A mask alone would not tell the model what the fields mean."""
    if request.schema is None:
        return request
    note = f"Write your answer as JSON that meets this schema:\n{_json_text(request.schema)}"
    first, *rest = request.messages
    if first.role != "system":
        return replace(request, messages=[Message("system", note), *request.messages])
    return replace(request, messages=[replace(first, content=f"{first.content}\n\n{note}"), *rest])


def reply_grammar(request: ChatRequest, syntax: ReplySyntax) -> str:
    """Write the grammar of a constrained request's reply, or raise `ApiError` if no reply could meet the request."""
    tools = callable_tools(request)
    if request.tool_choice == "required" and not tools:
        raise ApiError("invalid", "tool_choice requires a call, but allows none of the request's tools")
    if request.prefill and (request.tool_choice == "required" or request.schema is not None):
        raise ApiError("invalid", "a prefill cannot be combined with a JSON schema or a required tool call")
    if tools and syntax.calls is None:
        raise ApiError("invalid", "this model's tool calls cannot be constrained; use tool_choice auto, and no schema")
    _require_strictness(request, tools, syntax.calls)

    writer = _GrammarWriter()
    prose = _text_without(syntax.calls.triggers if syntax.calls else ())
    bodies = []
    if request.tool_choice != "required":
        if request.schema is None:
            answer = writer.text_until(syntax.answer_end, prose)
        else:
            answer = f"{writer.json(request.schema)} {_spelled(syntax.answer_end)}"
        bodies.append(f"{_spelled(syntax.answer_open)} {answer}")
    if tools and syntax.calls:
        may_talk_first = request.tool_choice == "auto" and request.schema is None and not syntax.answer_open
        bodies.append(writer.calls(tools, syntax.calls, request.parallel_tool_calls, prose if may_talk_first else None))
    return writer.grammar(f"{writer.thinking(syntax)} {_one_of(bodies)}")


def _require_strictness(request: ChatRequest, tools: list[Tool], calls: CallSyntax | None) -> None:
    if request.schema is not None and request.strict_schema:
        require_enforceable(request.schema, "a strict schema")
    for tool in tools:
        if tool.name in request.strict_tools:
            owner = f"the strict tool `{tool.name[:100]}`"
            require_enforceable(tool.parameters, owner)
            if calls and calls.arguments != "json":
                require_enforceable_between_tags(tool.parameters, owner)


class _GrammarWriter:
    """Collects a grammar's rules. Each method returns an expression for use in another rule."""

    def __init__(self) -> None:
        self._rules: list[str] = []
        self._bytes = 0

    def grammar(self, start: str) -> str:
        return "\n".join([_OPTIONS, f"start: {self._rule(start)}", *self._rules])

    def thinking(self, syntax: ReplySyntax) -> str:
        if syntax.thinking == "none":
            return ""
        thought = self.text_until(syntax.thinking_close)
        if syntax.thinking == "open":
            return thought
        return f"({_spelled(syntax.thinking_open)} {thought})?"

    def calls(self, tools: list[Tool], syntax: CallSyntax, parallel: bool, prose: str | None) -> str:
        """Match one or more calls and the reply's end. `prose` is the text that may come before the first."""
        first_calls = []
        further_calls = []
        for tool in tools:
            arguments = self._arguments(tool.parameters, syntax)
            head = (*syntax.first, tool.name, *syntax.middle)
            opening = self.text_until(head, prose) if prose else _spelled(head)
            first_calls.append(f"{opening} {arguments}")
            if parallel and syntax.further is not None:
                further_calls.append(f"{_spelled((*syntax.further, tool.name, *syntax.middle))} {arguments}")
        close = _spelled(syntax.close)
        further = f"({_one_of(further_calls)} {close})*" if further_calls else ""
        return f"{_one_of(first_calls)} {close} {further} {_spelled(syntax.end)}"

    def json(self, schema: dict[str, Any]) -> str:
        return self._rule(f"%json {_json_text(without_unenforced_counts(schema) | {'x-guidance': _JSON_OPTIONS})}")

    def text_until(self, end: Spelling, text: str = _ANY_TEXT) -> str:
        """Match text that fits the pattern `text`, and then `end`."""
        lead, *rest = _merged(("", *end))
        pattern = f"({text}) {_literal(str(lead))}" if lead else text
        if rest:
            return f"{self._rule(pattern, name='TEXT')} {_spelled(tuple(rest))}"
        # The lexer is greedy, and without a control token only `lazy` makes it stop at the first match.
        return self._rule(self._rule(pattern, name="TEXT"), attributes="[lazy]")

    def _arguments(self, parameters: dict[str, Any], syntax: CallSyntax) -> str:
        if syntax.arguments == "json":
            return self.json(_closed(parameters))
        listed = resolved(parameters, parameters)
        required = dict.fromkeys(key for key in member(listed, "required", list) if isinstance(key, str))
        properties = member(listed, "properties", dict)
        arguments = []
        for key in properties | required:
            value = self._tagged_value(resolved(properties.get(key), parameters), parameters, syntax.value_close)
            argument = self._rule(f"{_spelled((*syntax.key_open, key, *syntax.key_close))} {value}")
            arguments.append(argument if key in required else f"{argument}?")
        return self._rule(" ".join(arguments) or '""')

    def _tagged_value(self, schema: dict[str, Any], root: dict[str, Any], close: Spelling) -> str:
        """Match a value between tags. A string stands bare there, so only its `enum` or `const` can be enforced."""
        options = member(schema, "anyOf", list) or member(schema, "oneOf", list) or [schema]
        values = []
        for option in (resolved(each, root) for each in options):
            kinds = option.get("type", "string")
            constants = [option["const"]] if "const" in option else member(option, "enum", list)
            if constants:
                values.append(self._rule(_one_of(_spelled((_bare(each), *close)) for each in constants)))
            elif kinds == "string" or (isinstance(kinds, list) and "string" in kinds):
                return self.text_until(close)
            else:
                values.append(f"{self.json(_with_definitions(option, root))} {_spelled(close)}")
        return _one_of(values)

    def _rule(self, expression: str, name: str = "rule", attributes: str = "") -> str:
        """Add a rule and return its name. A name in capitals makes it a terminal."""
        self._bytes += len(expression)
        if self._bytes > MAX_GRAMMAR_BYTES:
            raise ApiError("invalid", f"the request's JSON schemas take more than {MAX_GRAMMAR_BYTES >> 10} kB")
        name = f"{name}_{len(self._rules)}"
        self._rules.append(f"{name}{attributes}: {expression}")
        return name


def _one_of(expressions: Iterable[str]) -> str:
    return f"({' | '.join(expressions)})"


def _spelled(spelling: Spelling) -> str:
    words = []
    for part in _merged(spelling):
        if isinstance(part, int):
            words.append(f"<[{part}]>")
        elif part.startswith("{"):
            # The lexer does not backtrack, so a bare JSON call must part from a JSON answer at the same lexemes.
            words += map(_literal, _JSON_LEXEME.findall(part))
        elif part:
            words.append(_literal(part))
    return " ".join(words)


def _merged(spelling: Spelling) -> list[str | int]:
    """Join adjacent texts."""
    merged: list[str | int] = []
    for kind, parts in groupby(spelling, type):
        run = list(parts)
        merged += ["".join(map(str, run))] if kind is str else run
    return merged


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _text_without(triggers: Iterable[str | int]) -> str:
    texts = [_literal(trigger) for trigger in triggers if isinstance(trigger, str)]
    if not texts:
        return _ANY_TEXT
    return f"{_ANY_TEXT} & ~({_ANY_TEXT} {_one_of(texts)} {_ANY_TEXT})"


def _json_text(value: Any) -> str:
    try:
        return orjson.dumps(value).decode()
    except orjson.JSONEncodeError as error:
        raise ApiError("invalid", f"a JSON schema cannot be compiled: {error}") from None


def _bare(value: Any) -> str:
    return value if isinstance(value, str) else _json_text(value)


def _closed(parameters: dict[str, Any]) -> dict[str, Any]:
    """Make a tool's schema an object's. One that lists its parameters, and is silent on others, takes no others."""
    closed = parameters | {"type": "object"}
    listed = parameters.get("properties")
    if isinstance(listed, dict) and not _OPENS_AN_OBJECT & parameters.keys():
        required = member(parameters, "required", list)
        closed["additionalProperties"] = not all(isinstance(key, str) and key in listed for key in required)
    return closed


def _with_definitions(schema: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    """Let a part of a schema stand alone."""
    if '"$ref"' not in _json_text(schema):
        return schema
    return {section: root[section] for section in ("$defs", "definitions") if section in root} | schema
