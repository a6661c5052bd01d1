"""The compiled template gives the text that transformers' `apply_chat_template` gives."""

import random

import pytest

from clawtree.core.records.messages import Message, Tool, ToolCall
from clawtree.proxy.chat import ApiError
from clawtree.proxy.rendering.templates import ChatTemplate
from tests.proxy.rendering.test_conformance import renderer_of
from tests.support.families import FAMILIES, family_tokenizer

TEXTS = ["", " Hi ", "é\n", "<think>Hm.</think>So", "<tool_response>x</tool_response>"]
TOOL = Tool("read", "Reads.", {"type": "object", "properties": {"path": {"type": "string", "description": "Where."}}})


def message(draws):
    role = draws.choice(["system", "user", "assistant", "assistant", "tool"])
    if role != "assistant":
        return Message(role, draws.choice(TEXTS), tool_call_id="call00000")
    calls = [ToolCall("call00000", "read", '{"path": "a", "lines": null}')] * draws.randrange(3)
    return Message(role, draws.choice(TEXTS), draws.choice(["", "Hm."]), calls)


def assert_same_text(tokenizer, turns, schemas, thinking, generation):
    """Return whether the template takes the turns."""
    template = ChatTemplate(tokenizer)
    switch = {} if thinking is None else {"enable_thinking": thinking, "thinking": thinking}
    try:
        text = tokenizer.apply_chat_template(turns, schemas, add_generation_prompt=generation, tokenize=False, **switch)
    except Exception:
        with pytest.raises(ApiError, match="refuses these messages"):
            template(turns, schemas, thinking, generation)
        return False
    assert template(turns, schemas, thinking, generation) == text
    return True


@pytest.mark.parametrize("family", FAMILIES)
def test_any_conversation_has_the_text_of_transformers(family):
    renderer = renderer_of(family)
    draws = random.Random(0)
    taken = 0
    for _ in range(25):
        messages = [Message("user", "Go."), *(message(draws) for _ in range(draws.randrange(5)))]
        turns = renderer._turns.write(draws.choice([[], [Message("system", "Be brief.")]]) + messages)
        schemas = draws.choice([None, [TOOL.as_function()]])
        taken += assert_same_text(renderer.tokenizer, turns, schemas, draws.choice([None, True, False]), len(turns) % 2)
    assert taken > 10
    assert not assert_same_text(renderer.tokenizer, [], None, None, True)


@pytest.mark.parametrize("schemas", [None, [TOOL.as_function()]])
def test_a_model_may_have_a_template_of_its_own_for_tools(schemas):
    templates = {"default": "{{ eos_token }}{{ documents }}", "tool_use": "{{ tools | tojson }}"}
    tokenizer = family_tokenizer(FAMILIES["qwen3"], templates)
    assert assert_same_text(tokenizer, [{"role": "user", "content": "Go."}], schemas, None, True)
