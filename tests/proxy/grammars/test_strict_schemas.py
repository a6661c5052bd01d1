"""What a strict schema promises is enforced or refused, and any other schema is taken as far as it can be."""

import json
from pathlib import Path
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from clawtree.core.records.messages import Tool
from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects.openai import chat, responses
from clawtree.proxy.grammars.check import GrammarChecker
from clawtree.proxy.grammars.grammar import with_schema_shown
from tests.proxy.grammars.test_grammar import TAGGED, accepts, call, grammar_of
from tests.support.clients import HELLO


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Home(BaseModel):
    file: Path = Field(deprecated=True)
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]


class Post(BaseModel):
    tags: set[str]


class Blog(BaseModel):
    posts: list[Post]


@pytest.mark.parametrize("strict", [False, True])
async def test_annotations_and_a_discriminated_union_are_taken(strict):
    grammar = grammar_of(schema=Home.model_json_schema(), strict_schema=strict, tools=[])
    await GrammarChecker().check(grammar)
    assert accepts(grammar, '{"file": "a/b", "pet": {"kind": "dog"}}')
    assert not accepts(grammar, '{"file": "a/b", "pet": {"kind": "eel"}}')


@pytest.mark.parametrize("strict", [False, True])
def test_a_set_is_shown_to_the_model_or_refused_with_its_property(strict):
    fields = {"schema": Blog.model_json_schema(), "strict": strict}
    for request in [
        chat.decode({"messages": HELLO, "response_format": {"type": "json_schema", "json_schema": fields}}),
        responses.decode({"input": "Hi", "text": {"format": {"type": "json_schema", **fields}}}),
    ]:
        options = {"schema": request.schema, "strict_schema": request.strict_schema}
        if strict:
            with pytest.raises(ApiError, match=r"`uniqueItems` at `Post\.tags` cannot be enforced"):
                grammar_of(**options)
        else:
            assert accepts(grammar_of(**options), '{"posts": [{"tags": ["a"]}]}')
            assert "uniqueItems" in with_schema_shown(request).messages[0].content


def test_only_the_strict_one_of_two_tools_is_held_to_every_keyword():
    tools = [Tool("post", "", Post.model_json_schema()), Tool("home", "", Home.model_json_schema())]
    assert accepts(grammar_of(tools=tools, strict_tools=["home"]), call("post", tags=["a"]))
    with pytest.raises(ApiError, match=r"`uniqueItems` at `tags` .* tool `post`"):
        grammar_of(tools=tools, strict_tools=["post"])


def test_a_limit_on_a_string_between_tags_is_refused():
    tools = [Tool("look", "", {"properties": {"path": {"type": "string", "pattern": "^a$"}}})]
    assert not accepts(grammar_of(tools=tools, strict_tools=["look"]), call(path="b"))
    with pytest.raises(ApiError, match="`pattern` at `path`"):
        grammar_of(TAGGED, tools=tools, strict_tools=["look"])


@pytest.mark.parametrize(
    ("schema", "bad", "refused"),
    [
        ({"uniqueItems": True}, [1, 1], "uniqueItems"),
        ({"contains": {"const": 1}}, [2], "contains"),
        ({"unevaluatedItems": False}, [1], "unevaluatedItems"),
        ({"unevaluatedProperties": False}, {"a": 1}, "unevaluatedProperties"),
        ({"propertyNames": {"maxLength": 1}}, {"ab": 1}, "propertyNames"),
        ({"dependentRequired": {"a": ["b"]}}, {"a": 1}, "dependentRequired"),
        ({"dependentSchemas": {"a": False}}, {"a": 1}, "dependentSchemas"),
        ({"not": {}}, 1, "not"),
        ({"if": {"const": 1}, "then": False}, 1, "if"),
        ({"items": {"oneOf": [{"type": "integer"}, {"type": "number"}]}}, [1], "oneOf"),
        ({"properties": {"a": {}, "b": {}, "c": {}}, "minProperties": 2}, {"a": 1}, "minProperties"),
        ({"properties": {"a": {}}, "maxProperties": 0}, {"a": 1}, "maxProperties"),
        ({"type": "object", "minProperties": 2}, {"a": 1}, None),
        ({"type": "object", "propertyNames": {"type": "string"}}, 1, None),
        ({"oneOf": [{"type": "string"}, {"type": "null"}]}, 1, None),
        ({"uniqueItems": False, "maxItems": 1}, [1, 2], None),
        ({"properties": {"not": {"multipleOf": 2}}, "default": {"if": 1}}, {"not": 3}, None),
    ],
)
def test_a_strict_schema_is_refused_or_keeps_out_what_breaks_it(schema, bad, refused):
    assert not jsonschema.Draft202012Validator(schema).is_valid(bad)
    if refused:
        assert accepts(grammar_of(schema=schema, tools=[]), json.dumps(bad))
        with pytest.raises(ApiError, match=f"`{refused}` at"):
            grammar_of(schema=schema, strict_schema=True, tools=[])
    else:
        assert not accepts(grammar_of(schema=schema, strict_schema=True, tools=[]), json.dumps(bad))
