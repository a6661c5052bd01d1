"""A body that is parsed around its known preamble reads exactly as it does when parsed whole."""

import copy
import json
import random

import orjson
import pytest

from clawtree.proxy import remembered as remembering
from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects.fields import parse_json
from clawtree.proxy.dialects.openai.response_store import ResponseStore
from clawtree.proxy.dialects.routes import find_route
from clawtree.proxy.remembered import remembered
from clawtree.proxy.server import preambles
from clawtree.proxy.server.preambles import BodyParser

RULES = 'Be "brief" — always.\n' * 60
SCHEMA = {"type": "object", "properties": {"path": {"type": "string", "nullable": True}}}
FUNCTION = {"name": "read", "description": RULES, "parameters": SCHEMA}
QUESTION = {"role": "user", "content": "Hi"}
BODIES = {
    "/v1/chat/completions": {
        "messages": [{"role": "system", "content": RULES}, QUESTION],
        "tools": [{"type": "function", "function": FUNCTION | {"strict": True}}],
    },
    "/v1/responses": {
        "input": [QUESTION],
        "instructions": RULES,
        "tools": [
            {"type": "namespace", "name": "files", "description": "Files.", "tools": [FUNCTION | {"type": "function"}]}
        ],
    },
    "/v1/messages": {
        "messages": [QUESTION],
        "system": [{"type": "text", "text": RULES}],
        "tools": [{"name": "read", "description": RULES, "input_schema": SCHEMA, "input_examples": [{"path": "a"}]}],
    },
    "/v1beta/models/m:generateContent": {
        "contents": [{"role": "user", "parts": [{"text": "Hi"}]}],
        "systemInstruction": {"parts": [{"text": RULES}]},
        "tools": [{"functionDeclarations": [FUNCTION]}],
    },
}
CHAT = BODIES["/v1/chat/completions"]


def outcome(parse, *arguments):
    """Return the result as text, in which the order of keys and the types of numbers count."""
    try:
        return orjson.dumps(parse(*arguments))
    except ApiError as error:
        return str(error)


def changed(draws, body):
    """Return the next request of a harness that does anything at all."""
    body = dict(body)
    value = draws.choice([RULES, CHAT["tools"], CHAT["messages"], [{"n": draws.choice([1, 1.0, True]), "text": RULES}]])
    match draws.randrange(6):
        case 0:
            body[draws.choice(["tools", "system", "instructions", "messages", "other"])] = value
        case 1:
            body = dict(draws.sample(list(body.items()), len(body)))
        case 2:
            body.pop(draws.choice(["tools", "system", "other"]), None)
        case _:
            body["messages"] = [*body["messages"][:5], QUESTION]
    return body


def damaged(draws, data):
    start = draws.randrange(len(data))
    edits = [
        data[:start] + draws.choice([b'"', b"\\", b"x", b""]) + data[start + 1 :],
        data.replace(b'"tools"', b'"tooms"'),
        data[:-1] + b',"tools":[]}',
        b'{"inner":' + data + b"}",
        json.dumps(json.loads(data)).encode(),
    ]
    return draws.choice(edits)


@pytest.mark.parametrize("cache_bytes", [4_000, preambles.CACHE_BYTES])
def test_any_run_of_bodies_reads_as_each_does_alone(cache_bytes, monkeypatch):
    monkeypatch.setattr(preambles, "CACHE_BYTES", cache_bytes)
    monkeypatch.setattr(preambles, "PART_BYTES", range(1000, 4_000))
    draws = random.Random(0)
    parser = BodyParser()
    for _ in range(150):
        body = CHAT
        for _ in range(15):
            body = changed(draws, body)
            data = damaged(draws, orjson.dumps(body)) if draws.random() < 0.3 else orjson.dumps(body)
            assert outcome(parser.parse, data, draws.choice("aab")) == outcome(parse_json, data)


@pytest.mark.parametrize("path", BODIES)
def test_a_preamble_is_parsed_and_decoded_once_and_never_changed(path, monkeypatch):
    parsed = []
    monkeypatch.setattr(preambles, "parse_json", lambda data: parsed.append(data) or parse_json(data))
    parser = BodyParser()
    route = find_route(path)
    body = copy.deepcopy(BODIES[path])
    conversation = next(iter(body.values()))
    requests = []
    for _ in range(3):
        conversation.append(conversation[-1])
        read = parser.parse(orjson.dumps(body), "key")
        requests.append(route.read(read, "model", ResponseStore(10_000))[0])
        assert read == body
    assert [b"brief" in data for data in parsed] == [True, False, False]
    assert requests[-1].tools[0] is requests[0].tools[0] and requests[-1].tools is not requests[0].tools
    assert requests[-1] == route.read(body, "model", ResponseStore(10_000))[0]


def test_an_unsupported_tool_is_refused_every_time():
    parser = BodyParser()
    data = orjson.dumps(CHAT | {"tools": [*CHAT["tools"], {"type": "novelty"}]})
    for _ in range(2):
        with pytest.raises(ApiError, match=r"`tools\[1\]` of the type `novelty`"):
            find_route("/v1/chat/completions").read(parser.parse(data, "key"), "model", ResponseStore(10_000))


def test_clients_that_space_their_json_share_tools_too():
    parser = BodyParser()
    first, second = (parser.parse(json.dumps(CHAT).encode(), client) for client in "ab")
    assert first["tools"] is second["tools"]


def test_results_are_remembered_by_identity_within_a_bound(monkeypatch):
    monkeypatch.setattr(remembering, "CACHE_BYTES", 3000)
    asked = []
    count = remembered(lambda items: asked.append(items) or len(asked))
    first = {"n": 1}
    assert [count([first]), count([first]), count([{"n": 1}]), count([first, first])] == [1, 1, 2, 3]
    assert [count([{"n": number}]) for number in range(20)] == list(range(4, 24))
    assert count([first]) == 24
    large = ["x" * 4000]
    assert count(large) != count(large)
