"""Constrained requests from the proxy's back end, through the embedded engine, to the learner."""

import asyncio
import json
import math
import threading
from dataclasses import replace

import jsonschema
import pytest

from clawtree.actors.engine.embedded import constraint
from clawtree.actors.engine.embedded.constraint import Constraint, Constraints, with_replayed_masks
from clawtree.actors.engine.embedded.engine import EmbeddedEngine
from clawtree.actors.engine.settings import EngineSettings
from clawtree.core.records.messages import Message, Tool
from clawtree.core.records.tokens import ints
from clawtree.core.sampling import SampleRequest
from clawtree.proxy.backends.token import TokenBackend
from clawtree.proxy.chat import ApiError, ChatRequest
from clawtree.proxy.sessions.call_tree import CallTree
from clawtree.proxy.settings import SamplingSettings
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from tests.support.models import END
from tests.support.proxy import text_of
from tests.support.records import make_rollout

TEMPERATURE = 0.8
ANSWER = {
    "type": "object",
    "properties": {"word": {"type": "string", "maxLength": 6}, "sure": {"type": "boolean"}},
    "required": ["word", "sure"],
    "additionalProperties": False,
}
TOOLS = [Tool(name, "", {"type": "object", "properties": {"size": {"enum": [1, 2]}}}) for name in ("look", "act")]
ASK = ChatRequest([Message("user", "Go.")])
LETTERS = SampleRequest(ints([5, 6]), 20, 1.0, frozenset({END}), grammar=f"start: /[a-z]{{8}}/ <[{END}]>")


@pytest.fixture
async def engine(tiny_model):
    engine = EmbeddedEngine(tiny_model, EngineSettings())
    yield engine
    await engine.close()


@pytest.fixture
def backend(renderer, engine):
    return TokenBackend(renderer, engine, SamplingSettings(temperature=TEMPERATURE), 2000)


async def ask(backend, request, tree=None, seed=0):
    pending = await backend.accept(tree or CallTree(), request, seed)
    return await pending.reply()


async def test_a_call_and_a_typed_answer_meet_their_schemas_and_train_with_no_gap(backend, tiny_model):
    async def rollout(seed):
        tree = CallTree()
        request = replace(ASK, tools=TOOLS, schema=ANSWER, parallel_tool_calls=False)
        first = await ask(backend, replace(request, tool_choice="required", allowed_tools=["act"]), tree, seed)
        (call,) = first.message.tool_calls
        assert (call.name, first.finish) == ("act", "tool_calls")
        jsonschema.validate(json.loads(call.arguments), TOOLS[1].parameters)
        messages = [*ASK.messages, first.message, Message("tool", "Done.", tool_call_id=call.id)]
        second = await ask(backend, replace(request, messages=messages, tool_choice="none"), tree, seed)
        jsonschema.validate(json.loads(second.message.content), ANSWER)
        assert tree.calls[1].shared == tree.calls[0].length
        assert '"maxLength":6' in text_of(tree.calls[0].added)
        return make_rollout(tree.calls, score=seed % 2)

    group = await asyncio.gather(*map(rollout, range(4)))
    result = Trainer(tiny_model, AlgorithmSettings(), LearnerSettings(), temperature=TEMPERATURE).step([group])
    metrics = result.metrics
    assert result.on_policy_gap < 1e-5 and metrics["grad_norm"] > 0
    assert metrics["tokens/trained"] == metrics["tokens/masked"] > 0
    sampled = sum(len(call.reply) for each in group for call in each.calls)
    assert metrics["tokens/forced"] == sampled - metrics["tokens/masked"] > 0


async def test_each_of_several_replies_is_a_call_with_its_own_logprobs(backend):
    tree = CallTree()
    first = await ask(backend, replace(ASK, schema=ANSWER, n=3, top_logprobs=4), tree)
    replies = [first, *first.others]
    assert [reply.call for reply in replies] == [0, 1, 2]
    assert len({reply.message.content for reply in replies}) == 3
    assert [len(call.messages) for call in tree.calls] == [3, 1, 1]
    for reply, call in zip(replies, tree.calls, strict=True):
        assert b"".join(entry.token for entry in reply.logprobs).decode() == reply.message.content
        assert [entry.logprob for entry in reply.logprobs] == list(call.logprobs[:-1])
        assert {1, 4} <= {len(entry.top) for entry in reply.logprobs}
        for entry in reply.logprobs:
            listed = [logprob for _, logprob in entry.top]
            assert listed == sorted(listed, reverse=True) and listed[0] >= entry.logprob
            assert len(listed) == 4 or sum(map(math.exp, listed)) == pytest.approx(1, abs=1e-5)

    messages = [*ASK.messages, replies[1].message, Message("user", "Again.")]
    await ask(backend, ChatRequest(messages, schema=ANSWER), tree)
    assert (tree.calls[3].parent, tree.calls[3].shared) == (1, tree.calls[1].length)


async def test_a_cut_reply_is_length_and_keeps_the_masks_of_its_tokens(backend):
    tree = CallTree()
    cut = await ask(backend, replace(ASK, tools=TOOLS, tool_choice="required", max_tokens=9), tree)
    stopped = await ask(backend, replace(ASK, schema=ANSWER, stop=['"sure"']), tree)
    assert (cut.finish, stopped.finish) == ("length", "stop")
    assert [len(call.masks.indices) for call in tree.calls] == [9, stopped.reply_tokens]


async def test_a_schema_that_fails_in_mid_reply_is_refused_and_the_others_go_on(backend):
    endless = {"type": "array", "prefixItems": [{"type": "boolean"}, {"$ref": "#/prefixItems/1"}], "minItems": 2}
    requests = [replace(ASK, schema=schema) for schema in (endless, ANSWER)]
    refusal, reply = await asyncio.gather(*(ask(backend, each) for each in requests), return_exceptions=True)
    assert isinstance(refusal, ApiError) and refusal.status == 400
    assert reply.finish == "stop"


async def test_a_slow_mask_holds_up_no_other_request(engine, monkeypatch):
    advance = Constraint.advance
    released = threading.Event()
    monkeypatch.setattr(Constraint, "advance", lambda *arguments: released.wait(60) and advance(*arguments))
    held = asyncio.create_task(engine.sample(LETTERS))
    while not engine.batcher.computed_tokens:
        await asyncio.sleep(0.01)
    free = await engine.sample(SampleRequest(ints([7]), 10, 1.0))
    assert len(free.tokens) == 10 and not held.done()
    released.set()
    assert (await held).finish == "stop"


async def test_replayed_masks_equal_those_that_were_sampled_under(engine, tiny_model, monkeypatch):
    def replayed(sample):
        return with_replayed_masks(replace(sample, masks=None), constraints.start(LETTERS.grammar))

    constraints = Constraints(tiny_model)
    sample = await engine.sample(LETTERS)
    assert replayed(sample) == sample
    assert "does not allow" in replayed(replace(sample, tokens=sample.tokens[-1:])).grammar_error
    monkeypatch.setattr(constraint, "MAX_MASK_BYTES", 10)
    assert "masks take more than" in replayed(sample).grammar_error
