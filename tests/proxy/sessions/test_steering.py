"""What the token back end makes of a request's limits and choices, with a scripted engine."""

from dataclasses import replace

import pytest

from clawtree.api import load_settings
from clawtree.core.errors import InputError
from clawtree.core.records.messages import Message, Tool
from clawtree.jobs.plan.plan import prepare
from clawtree.proxy.backends.token import TokenBackend
from clawtree.proxy.chat import ApiError, ChatRequest
from clawtree.proxy.rendering.renderer import Renderer
from clawtree.proxy.rendering.tool_format import write_call
from clawtree.proxy.sessions.call_tree import CallTree
from clawtree.proxy.settings import SamplingSettings
from tests.support.families import FAMILIES, family_tokenizer
from tests.support.proxy import ScriptedEngine, scripted_backend, spelled_out

ASK = ChatRequest([Message("user", "Go.")], [Tool("save", "", {})])
CALL = write_call("save", {})


async def ask(backend, request):
    tree = CallTree()
    pending = await backend.accept(tree, request, 0)
    return await pending.reply(), tree


@pytest.mark.parametrize(("parallel", "finish"), [(True, "length"), (False, "tool_calls")])
async def test_a_reply_is_length_if_the_limit_cut_the_part_that_is_kept(renderer, parallel, finish):
    limit = len(spelled_out(CALL * 2)) + 5
    backend = scripted_backend(renderer, ScriptedEngine(CALL * 3))
    reply, tree = await ask(backend, replace(ASK, max_tokens=limit, parallel_tool_calls=parallel))
    assert reply.finish == tree.calls[0].finish == finish
    assert len(reply.message.tool_calls) == 1 + parallel


async def test_a_required_call_that_does_not_read_back_is_not_passed_off_as_text(renderer):
    with pytest.raises(ApiError, match="required tool call"):
        await ask(scripted_backend(renderer, ScriptedEngine("Hello.")), replace(ASK, tool_choice="required"))


async def test_a_plain_request_has_no_grammar_and_the_rest_of_the_context(renderer):
    engine = ScriptedEngine("Hello.")
    await ask(TokenBackend(renderer, engine, SamplingSettings(), 3000), replace(ASK, parallel_tool_calls=False))
    (request,) = engine.requests
    assert request.grammar is None and request.max_tokens == 3000 - len(request.prompt)


@pytest.mark.parametrize(
    ("setting", "asked", "thinks"),
    [("auto", True, True), ("auto", False, False), ("on", False, True), ("off", True, False)],
)
async def test_the_runs_choice_of_thinking_overrides_the_clients(setting, asked, thinks):
    tokenizer = family_tokenizer(FAMILIES["qwen3_6"])
    engine = ScriptedEngine("Hm.", encode=tokenizer.encode, end=tokenizer.eos_token_id)
    backend = TokenBackend(Renderer(tokenizer), engine, SamplingSettings(thinking=setting), 3000)
    reply, _ = await ask(backend, ChatRequest(ASK.messages, thinking=asked))
    assert tokenizer.decode(list(engine.requests[0].prompt)).endswith("<think>\n") == thinks
    assert (reply.message.reasoning if thinks else reply.message.content) == "Hm."


def test_thinking_is_refused_for_a_model_that_has_none(renderer):
    with pytest.raises(InputError, match=r"sampling\.thinking=on"):
        TokenBackend(renderer, ScriptedEngine(), SamplingSettings(thinking="on"), 3000)


def test_thinking_that_a_model_lacks_is_refused_before_anything_starts(tiny_model, tmp_path):
    settings = load_settings(None, [f"model={tiny_model}", "sampling.thinking=on", f"run.dir={tmp_path}/run"])
    with pytest.raises(InputError, match="has no thinking to turn on"), prepare("serve", settings):
        pass
    assert not (tmp_path / "run").exists()
