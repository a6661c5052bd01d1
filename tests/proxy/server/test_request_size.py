"""A request that cannot fit is refused after bounded work, and one that fits never is."""

import json
import random

import pytest

from clawtree.core.records.messages import Message, Tool, ToolCall
from clawtree.proxy.chat import ChatRequest, ContextOverflow
from clawtree.proxy.rendering.control_tokens import ControlTokens
from clawtree.proxy.server import transport
from clawtree.proxy.sessions.call_tree import CallTree
from tests.support.clients import post
from tests.support.proxy import ScriptedEngine, running_proxy, scripted_backend

CONTEXT = 100_000
TEXT = "many words " * 130_000
HELLO = Message("user", "hello")
TOO_LARGE = {
    "text": ChatRequest([Message("user", TEXT)]),
    "thinking": ChatRequest([HELLO, Message("assistant", reasoning=TEXT), HELLO]),
    "arguments": ChatRequest([HELLO, Message("assistant", tool_calls=[ToolCall("a", "act", TEXT)]), HELLO]),
    "schema": ChatRequest([HELLO], [Tool("act", "", {"type": "object", "description": TEXT})]),
    "prefill": ChatRequest([HELLO], prefill=TEXT),
    "messages": ChatRequest([Message("user")] * CONTEXT),
}


@pytest.mark.parametrize("part", TOO_LARGE)
async def test_little_more_than_the_context_is_tokenised_of_a_request_that_is_far_too_large(
    renderer, monkeypatch, part
):
    tokenised = []
    encode = ControlTokens.encode

    def counting(self, text):
        tokenised.append(tokens := encode(self, text))
        return tokens

    monkeypatch.setattr(ControlTokens, "encode", counting)
    backend = scripted_backend(renderer, ScriptedEngine("hi"), CONTEXT)
    with pytest.raises(ContextOverflow) as refusal:
        await backend.accept(CallTree(), TOO_LARGE[part], 0)
    assert sum(map(len, tokenised)) < 1.2 * CONTEXT
    assert backend.count_tokens(CallTree(), TOO_LARGE[part]) == refusal.value.tokens >= CONTEXT


async def test_a_large_request_that_just_fits_is_accepted(renderer):
    request = ChatRequest([Message("user", TEXT[:250_000])])
    tokens = scripted_backend(renderer, None, 10**6).count_tokens(CallTree(), request)
    assert (await scripted_backend(renderer, None, tokens + 1).accept(CallTree(), request, 0)).prompt_tokens == tokens


async def test_a_body_of_very_many_values_is_refused_unparsed(renderer):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("hi"))) as proxy:
        status, answer = await post(proxy, "/v1/chat/completions", {"messages": [{}] * 60_000})
    assert status == 413
    assert "100,000 values" in str(answer)


def test_only_what_stands_outside_strings_counts_as_values(monkeypatch):
    draw = random.Random(0)
    monkeypatch.setattr(transport, "MAX_VALUES", 10)
    for _ in range(500):
        count = draw.randrange(1, 30)
        texts = ["".join(draw.choices('\\",[{a', k=draw.randrange(12))) for _ in range(count)]
        assert transport._has_too_many_values(bytearray(json.dumps(texts).encode())) == (count > 10)
