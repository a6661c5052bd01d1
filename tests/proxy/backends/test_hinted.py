"""Which tokens a hint gives, and how they are recorded."""

import random
from dataclasses import replace

import pytest

from clawtree.core.records.hint import Hint
from clawtree.core.records.messages import Message, Tool, ToolCall
from clawtree.core.records.routed_experts import RoutedExperts
from clawtree.core.records.script import Script
from clawtree.proxy.backends.hinted import HintedBackend
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.sessions.call_tree import CallTree
from clawtree.trainer.forest.forest import build_forest
from tests.support.proxy import ScriptedEngine, scripted_backend, text_of
from tests.support.records import make_rollout

TOOLS = [Tool("exec", "Run it.", {"type": "object", "properties": {"cmd": {"type": "string"}}})]
START = [Message("system", "Work."), Message("user", "Do the task.")]


def running(command):
    return Message("assistant", tool_calls=[ToolCall("old", "exec", f'{{"cmd":"{command}"}}')])


SUCCESS = [running("cat note"), running("mkdir pond"), Message("assistant", "Done.")]


class Agent:
    """A harness that answers every reply with a random tool result."""

    def __init__(self, renderer, engine, share, **hint):
        self.tree = CallTree()
        self.messages = list(START)
        hint = Hint(share, "teacher:a", **(hint or {"replies": SUCCESS}))
        self.backend = HintedBackend(scripted_backend(renderer, engine), hint)

    async def ask(self, request):
        return await (await self.backend.accept(self.tree, request, 0)).reply()

    async def turn(self, **options):
        reply = (await self.ask(ChatRequest(list(self.messages), TOOLS, **options))).message
        call = reply.tool_calls[0].id if reply.tool_calls else ""
        self.messages += [reply, Message("tool" if call else "user", f"took {random.random()}", tool_call_id=call)]
        return reply


def written(renderer, reply):
    return renderer.write(reply, ChatRequest(START, TOOLS))


@pytest.mark.parametrize("hint", [{"replies": SUCCESS}, {"script": Script(["cat note", "mkdir pond"])}])
async def test_the_model_finishes_a_reply_that_the_hint_began(renderer, hint):
    second = written(renderer, SUCCESS[1])
    half = (len(second) + 1) // 2
    engine = ScriptedEngine(text_of(second[half:-1]).replace("pond", "lake"), "Bye.")
    agent = Agent(renderer, engine, 0.5, **hint)
    replies = [await agent.turn() for _ in range(3)]
    assert [call.arguments for reply in replies for call in reply.tool_calls] == [
        '{"cmd":"cat note"}',
        '{"cmd":"mkdir lake"}',
    ]
    assert [call.given for call in agent.tree.calls] == [len(written(renderer, SUCCESS[0])), half, 0]
    assert engine.requests[0].prompt[-half:] == second[:half]


@pytest.mark.parametrize("share", [number / 24 for number in range(1, 24)])
async def test_just_the_sampled_tokens_are_trained_each_under_the_engines_own_prompt(renderer, share):
    engine = ScriptedEngine("xyz")
    agent = Agent(renderer, engine, share)
    for _ in range(4):
        await agent.turn()
    rollout = make_rollout(agent.tree.calls)
    sampled = [list(rollout.tokens(index)) for index, call in enumerate(rollout.calls) if call.reply]
    assert sampled == engine.sampled
    assert len(sampled) == 4 - int(share * 3)
    targets = build_forest([rollout]).targets
    assert text_of(targets.tokens.tolist()) == "xyz<|im_end|>" * len(sampled)
    assert set(targets.logprobs.tolist()) == {-0.5}
    assert [call.shared for call in rollout.calls[1:]] == [call.length for call in rollout.calls[:-1]]


async def test_other_callers_get_nothing_of_the_hint(renderer):
    agent = Agent(renderer, ScriptedEngine("sampled"), 0.7)
    title = ChatRequest([Message("user", "Write a title.")])
    subagent = ChatRequest([Message("system", "Explore."), Message("user", "Look.")], TOOLS)
    other_tools = ChatRequest(START, [replace(TOOLS[0], name="search")])
    for others in ([title, other_tools], [subagent, title]):
        assert [(await agent.ask(request)).message.content for request in others] == ["sampled"] * 2
        assert (await agent.turn()).tool_calls


async def test_a_rewritten_history_keeps_the_given_tokens(renderer):
    engine = ScriptedEngine("Bye.")
    agent = Agent(renderer, engine, 1 / 3)
    await agent.turn()
    agent.messages[0] = Message("system", "It is noon.")
    await agent.turn()
    assert text_of(written(renderer, SUCCESS[0])) in text_of(engine.requests[0].prompt).partition("noon")[2]


async def test_given_tokens_count_towards_the_limit(renderer):
    agent = Agent(renderer, ScriptedEngine("xyz"), 0.9)
    await agent.turn(max_tokens=5)
    await agent.turn()
    assert [(call.given, call.finish) for call in agent.tree.calls] == [(4, "length"), (0, "stop")]


async def test_a_constrained_reply_is_given_whole_or_not_at_all(renderer):
    engine = ScriptedEngine(text_of(written(renderer, running("ls"))[:-1]))
    agent = Agent(renderer, engine, 0.5)
    for _ in range(2):
        await agent.turn(tool_choice="required")
    assert [bool(call.given) for call in agent.tree.calls] == [True, False]
    assert engine.requests[0].grammar


async def test_the_routed_experts_of_given_tokens_are_recorded(renderer):
    class Routing(ScriptedEngine):
        async def sample(self, request):
            sample = await super().sample(request)
            read = (request.prompt + sample.tokens)[request.experts_from : -1]
            return replace(sample, experts=RoutedExperts.from_bytes(len(read), bytes(token % 256 for token in read)))

    agent = Agent(renderer, Routing("xyz"), 0.5)
    agent.backend = replace(agent.backend, backend=replace(agent.backend.backend, record_experts=True))
    for _ in range(3):
        await agent.turn()
    forest = build_forest([make_rollout(agent.tree.calls)])
    assert forest.routing.known.all()
    assert forest.routing.choices[:, 0].tolist() == (forest.tokens % 256).tolist()
