"""A user's messages stay in the model's conversation, whatever a harness does to its own."""

import asyncio
from dataclasses import replace

import pytest

from clawtree.core.records.messages import Message, Tool
from clawtree.core.records.rollout import leaves
from clawtree.core.turn_hooks import TurnEnd, TurnResponse
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.sessions.hooked_session import HookedSession
from clawtree.proxy.sessions.labels import identify
from clawtree.proxy.sessions.session import Limits
from tests.support.harnesses import call
from tests.support.proxy import ScriptedEngine, scripted_backend, text_of

START = [Message("system", "Work."), Message("user", "Task.")]
TOOLS = [Tool("run", "", {})]
ACT = call("run")


class Scene:
    """A hooked session with a scripted engine, and a turn hook that answers it."""

    def __init__(self, renderer, replies, lines):
        self.engine = ScriptedEngine(*replies)
        self.boundaries = []
        self.session = HookedSession(scripted_backend(renderer, self.engine), 0, Limits(20), 60)
        self.directing = asyncio.create_task(self._direct(lines))

    async def _direct(self, lines):
        direction = None
        while boundary := await self.session.answer_turn_end(direction):
            self.boundaries.append(boundary)
            direction = TurnResponse(lines.get(boundary.turn, ""))

    async def ask(self, messages, tools=TOOLS, headers=None):
        """The messages that a harness would send next."""
        request = ChatRequest(list(messages), tools)
        turn = await self.session.accept(request, identify(request, headers or {}, False))
        reply = (await turn.reply).message
        turn.deliveries = turn.deliveries + 1
        turn.connected = False
        return [*messages, reply, *(Message("tool", "Result.", tool_call_id=each.id) for each in reply.tool_calls)]

    def order(self, *words):
        """Return those in the last prompt, as often and in the order in which they are there."""
        return [word for word in text_of(self.engine.requests[-1].prompt).replace("<", " ").split() if word in words]


@pytest.fixture
async def scene(renderer):
    made = []
    yield lambda *replies, lines: made.append(Scene(renderer, replies, lines)) or made[0]
    made[0].session.close()
    await made[0].directing


async def test_only_the_main_agents_replies_are_turns(scene):
    scene = scene("Title.", ACT, "Found.", "Summary.", ACT, lines={1: "NEWS"})
    await scene.ask([Message("user", "Name this.")], [])
    history = await scene.ask(START)
    await scene.ask([Message("system", "Help."), START[1]], [Tool("read", "", {})])
    await scene.ask([*history, Message("user", "Sum up.")], headers={"x-clawtree-label": "summary"})
    assert not scene.boundaries
    await scene.ask(history)
    assert (scene.boundaries, scene.order("Result.", "NEWS")) == ([TurnEnd(1)], ["Result.", "NEWS"])


async def test_a_retry_gets_the_same_reply_and_no_second_boundary(scene):
    scene = scene("Done.", ACT, lines={1: "NEWS"})
    assert await scene.ask(START) == await scene.ask(START)
    assert scene.boundaries == [TurnEnd(1, "Done.")]
    assert [each.label for each in scene.session.close().calls] == ["main", "main"]


async def test_a_message_keeps_its_place_in_a_rewritten_history_and_outlives_compaction(scene):
    scene = scene(ACT, "Done.", ACT, lines={1: "FIRST", 2: "SECOND"})
    words = ("FIRST", "SECOND", "Done.", "Result.")
    history = await scene.ask(await scene.ask(START))
    history[3] = replace(history[3], content="Cleared.")
    history = await scene.ask(history)
    assert scene.order("Cleared.", *words) == ["Cleared.", "FIRST", "Done.", "SECOND", "Result."]
    await scene.ask([*history, Message("user", "Sum up.")], [])
    assert scene.order("FIRST", "SECOND") == ["FIRST", "SECOND"]
    await scene.ask(await scene.ask([START[0], Message("user", "Summary.")]))
    assert scene.order("Summary.", *words) == ["Summary.", "FIRST", "SECOND", "Result."]


async def test_a_harness_that_ends_on_a_tool_call_goes_on_where_it_was(scene):
    scene = scene(ACT, lines={1: "NEWS"})
    await scene.ask(START)
    assert await scene.session.resume()
    await scene.ask(await scene.ask(START))
    assert scene.order("Task.", "NEWS", "Result.") == ["Task.", "NEWS", "Result."]
    assert not await scene.session.resume()
    assert len(leaves(scene.session.close().calls)) == 1
