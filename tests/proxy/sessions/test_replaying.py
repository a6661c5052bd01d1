"""A session that answers from the record of another."""

import asyncio
import json
import random
from dataclasses import replace

import pytest

from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Call, call_tokens
from clawtree.proxy.sessions import replaying
from clawtree.proxy.sessions.call_tree import CallPlace, CallTree
from clawtree.proxy.sessions.saved_calls import SavedCall, pack_call, unpack_call
from clawtree.proxy.sessions.session import Limits
from tests.support.clients import post
from tests.support.proxy import ScriptedEngine, running_proxy, scripted_backend, text_of


class Agent:
    """One conversation of a harness without tools."""

    def __init__(self, proxy, lease, system="Work."):
        self.proxy = proxy
        self.key = lease.key
        self.messages = [{"role": "system", "content": system}]

    async def say(self, text):
        asked = [*self.messages, {"role": "user", "content": text}]
        status, answer = await post(self.proxy, "/v1/chat/completions", {"messages": asked}, self.key)
        if status != 200:
            return status
        self.messages = [*asked, json.loads(answer)["choices"][0]["message"]]
        return self.messages[-1]["content"]


@pytest.fixture
async def stage(renderer):
    engine = ScriptedEngine(lambda prompt: f"Reply {len(engine.requests)}.")
    async with running_proxy(scripted_backend(renderer, engine, context=3000)) as proxy:
        yield proxy, engine


async def session(proxy, record=()):
    lease = await proxy.admin.open(0, Limits(50), saves=True)
    if record:
        await proxy.admin.replay(lease, record)
    return lease


async def record_of(proxy, lease):
    return [call.data for call in (await proxy.admin.close(lease, saved=0)).progress.calls]


async def converse(proxy, texts, record=()):
    lease = await session(proxy, record)
    agent = Agent(proxy, lease)
    replies = [await agent.say(text) for text in texts]
    return replies, await proxy.admin.close(lease, saved=0)


async def test_through_any_cuts_each_call_has_the_tokens_that_the_engine_saw(stage):
    proxy, engine = stage
    draws = random.Random(0)
    for _ in range(4):
        record = []
        for _ in range(4):
            texts = [
                f"at 08:0{draws.random() < 0.2:d} got {draws.random() < 0.1:d}" for _ in range(draws.randint(2, 7))
            ]
            before = len(engine.sampled)
            _, capture = await converse(proxy, texts, record)
            assert len(engine.sampled) - before == len(texts) - capture.replayed
            for index in range(len(texts)):
                tokens = call_tokens(capture.calls, index)
                assert list(tokens) in engine.sampled
                if index >= capture.replayed:
                    shown = [line for line in text_of(tokens).replace("<|", "\n").split("\n") if line[:3] == "at "]
                    assert shown == texts[: index + 1]
            if capture.progress.calls:
                record = record[: capture.replayed] + [call.data for call in capture.progress.calls]


async def test_a_reply_that_quotes_a_changed_time_is_not_given_again(stage):
    proxy, engine = stage
    engine.replies = ["One.", "Two.", "It was 08:00:52.", "New."]
    _, first = await converse(proxy, ["08:00:52", "b", "c"])
    replies, second = await converse(proxy, ["09:15:00", "b", "c"], [call.data for call in first.progress.calls])
    assert replies == ["One.", "Two.", "New."]
    assert second.mismatch == "call 3: the recorded reply quotes '08:00:52', which has changed"


async def test_a_request_that_is_refused_again_ends_no_replay(stage):
    proxy, _ = stage
    texts = ["a", "too long " * 3000, "b"]
    replies, first = await converse(proxy, texts)
    again, second = await converse(proxy, texts, [call.data for call in first.progress.calls])
    assert again == replies == ["Reply 1.", 400, "Reply 2."]
    assert (second.replayed, second.mismatch) == (2, "")


@pytest.mark.parametrize("other_comes", [True, False])
async def test_a_subagent_that_comes_early_waits_for_its_turn(stage, monkeypatch, other_comes):
    proxy, _ = stage
    lease = await session(proxy)
    left, right = Agent(proxy, lease, "Left."), Agent(proxy, lease, "Right.")
    for agent, text in [(left, "go"), (right, "go"), (left, "ok"), (right, "ok")]:
        await agent.say(text)
    lease = await session(proxy, await record_of(proxy, lease))
    left, right = Agent(proxy, lease, "Left."), Agent(proxy, lease, "Right.")
    assert [await left.say("go"), await right.say("go")] == ["Reply 1.", "Reply 2."]
    monkeypatch.setattr(replaying, "ORDER_WAIT_S", 60 if other_comes else 0)
    early = asyncio.create_task(right.say("ok"))
    while await proxy.admin.turn(lease) < 3:
        await asyncio.sleep(0)
    if other_comes:
        assert await left.say("ok") == "Reply 3."
    assert await early == ("Reply 4." if other_comes else "Reply 5.")
    assert (await proxy.admin.close(lease)).replayed == (4 if other_comes else 2)


async def test_a_record_without_tokens_is_rendered_as_text_for_any_model(stage):
    proxy, engine = stage
    _, first = await converse(proxy, ["a", "b"])
    record = [
        pack_call(SavedCall(Call(messages=call.messages), CallPlace(retokenized=True))).data for call in first.calls
    ]
    replies, fork = await converse(proxy, ["a", "b", "c", "d"], record)
    assert replies == ["Reply 1.", "Reply 2.", "Reply 3.", "Reply 4."]
    assert [len(call.messages) for call in fork.calls] == [3, 2, 2, 2]
    assert "Reply 2.<|im_end|>\n<|im_start|>user\nc" in text_of(engine.requests[2].prompt)
    assert [list(call_tokens(fork.calls, index)) for index in (2, 3)] == engine.sampled[2:]


@pytest.mark.slow
async def test_a_constrained_reply_is_replayed(stage):
    proxy, engine = stage
    engine.replies = ["{}"]
    body = {"messages": [{"role": "user", "content": "a"}], "response_format": {"type": "json_object"}}
    record = ()
    for _ in range(2):
        lease = await session(proxy, record)
        assert (await post(proxy, "/v1/chat/completions", body, lease.key))[0] == 200
        record = await record_of(proxy, lease)
    assert len(engine.requests) == 1


async def test_a_record_may_be_larger_than_a_request(stage):
    proxy, _ = stage
    _, first = await converse(proxy, ["a"])
    heavy = replace(unpack_call(first.progress.calls[0].data), images={"0" * 32: bytes(3 << 20)})
    _, second = await converse(proxy, ["a"], [pack_call(heavy).data])
    assert (second.replayed, second.images) == (1, heavy.images)


async def test_a_digest_that_comes_after_its_reply_is_dropped(stage):
    proxy, _ = stage
    lease = await session(proxy)
    agent = Agent(proxy, lease)
    await agent.say("a")
    for call in (0, 1):
        await proxy.admin.note_workspace(lease, call, "late")
    await agent.say("b")
    assert [call.workspace for call in (await proxy.admin.close(lease)).calls] == ["", ""]


@pytest.mark.parametrize(("continues", "echoed"), [(None, {0}), (0, set())])
def test_a_replayed_summary_is_still_known_by_its_echo(continues, echoed):
    tree = CallTree()
    summary = Message("assistant", "So far, nothing.")
    first = tree.match([Message("user", "Sum up.")], [])
    tree.restore(first, Call(messages=[summary]), CallPlace(first.key))
    second = tree.match([Message("user", "What did we do?"), summary, Message("user", "Go on.")], [])
    tree.restore(second, Call(messages=[Message("assistant", "Yes.")]), CallPlace(second.key, continues=continues))
    assert tree.echoed_in_branch == echoed
