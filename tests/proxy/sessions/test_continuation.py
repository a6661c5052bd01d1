"""A sampled reply is never tokenised again. The scripted engine spells replies so that doing so would show."""

import asyncio
import json
import random
import re
from copy import deepcopy
from dataclasses import replace

import pytest

from clawtree.core.records.messages import Message, Tool
from clawtree.core.records.routed_experts import RoutedExperts
from clawtree.core.records.tokens import ints
from clawtree.proxy.chat import ChatRequest, ContextOverflow
from clawtree.proxy.rendering.renderer import Renderer
from clawtree.proxy.sessions.call_tree import CallTree
from tests.support.models import CHATML, END, WITH_TOOLS, make_tokenizer
from tests.support.proxy import ScriptedEngine, scripted_backend, spelled_out, text_of

TOOLS = [Tool("read", "Read a file.", {"type": "object"})]
CALL = '<tool_call>\n{"name": "read", "arguments": {"path": "the file", "lines": 2}}\n</tool_call>'
OPENING = [Message("system", "the system"), Message("user", "hello there")]


class Conversation:
    def __init__(self, renderer, *replies, context=100_000):
        self.engine = ScriptedEngine(*replies)
        self.tree = CallTree()
        self.backend = scripted_backend(renderer, self.engine, context)

    async def ask(self, messages, tools=TOOLS, **fields):
        pending = await self.backend.accept(self.tree, ChatRequest(list(messages), tools, **fields), 0)
        return deepcopy((await pending.reply()).message)

    def continues(self, call, parent):
        earlier = self.tree.context(parent).tokens
        return self.engine.requests[call].prompt[: len(earlier)] == earlier and self.tree.calls[call].parent == parent


def echo(draws, message):
    """Rewrite a reply in the ways that real harnesses do."""
    message.content = draws.choice([message.content, message.content.strip()])
    message.reasoning = ""
    renamed = draws.random() < 0.3
    for call in message.tool_calls:
        arguments = json.loads(call.arguments) | ({} if renamed else {"added_default": False})
        call.arguments = json.dumps(arguments, sort_keys=True, indent=draws.choice([None, 1]))
        call.id = "own" + call.id[::-1] if renamed else draws.choice([call.id, f"{call.id[:4]}_{call.id[4:]}"])
    return message


@pytest.mark.parametrize("template", [CHATML, WITH_TOOLS], ids=["default", "native"])
@pytest.mark.parametrize("seed", range(15))
async def test_a_rewritten_echo_still_continues_the_sampled_tokens(template, seed):
    draws = random.Random(seed)
    choices = ["the answer \n", CALL, f"<think>the plan</think> the text\n{CALL}{CALL}", " ", "<tool_call>{broken"]
    chat = Conversation(Renderer(make_tokenizer(template)), *(draws.choice(choices) for _ in range(6)))
    if template == WITH_TOOLS:  # Only the control token itself begins a native call.
        chat.engine.encode = make_tokenizer().encode
    messages = list(OPENING)
    for turn in range(6):
        reply = echo(draws, await chat.ask(messages, max_tokens=draws.choice([None, None, 5])))
        results = [Message("tool", "the result", tool_call_id=call.id) for call in reply.tool_calls]
        messages += [reply, *(results or [Message("user", "go on")]), *[Message("system", "note")] * draws.randrange(2)]
        assert turn == 0 or chat.continues(turn, turn - 1)
        assert chat.tree.context(turn).tokens == chat.engine.requests[turn].prompt + chat.tree.calls[turn].reply


@pytest.mark.parametrize(("max_tokens", "reply"), [(None, "the answer"), (3, "the")])
async def test_a_continued_prompt_reads_as_the_template_would_write_it(renderer, max_tokens, reply):
    chat = Conversation(renderer, "the answer")
    messages = [*OPENING, await chat.ask(OPENING, [], max_tokens=max_tokens), Message("user", "and then?")]
    await chat.ask(messages, [])
    assert messages[2].content == reply
    turns = [{"role": message.role, "content": message.content} for message in messages]
    expected = make_tokenizer().apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    assert text_of(chat.engine.requests[1].prompt) == expected
    assert chat.engine.requests[1].prompt != renderer.render(messages, [])


async def test_rewritten_history_branches_and_keeps_the_sampled_tokens(renderer):
    chat = Conversation(renderer, "the first", "the second", "the third")
    messages = [*OPENING, await chat.ask(OPENING), Message("user", "a long result")]
    messages += [await chat.ask(messages), Message("user", "go on")]
    messages[3] = Message("user", "(cleared)")
    await chat.ask(messages)
    prompt = chat.engine.requests[2].prompt
    first, second, third = chat.tree.calls
    assert prompt[: first.length] == chat.tree.context(0).tokens and first.length <= third.shared < second.length
    assert "(cleared)" in text_of(prompt) and "long result" not in text_of(prompt)
    assert bytes(spelled_out("the second") + ints([END])) in bytes(prompt)


@pytest.mark.parametrize("rewrite", [False, True])
async def test_replies_that_read_alike_keep_their_own_tokens(renderer, rewrite):
    chat = Conversation(renderer, *(f"<think>plan {turn}</think>again" for turn in range(5)))
    example = [] if rewrite else [Message("assistant", "again"), Message("user", "that was an example")]
    messages = [*OPENING, *example]
    for turn in range(5):
        if rewrite and turn == 2:
            messages[0] = Message("system", "another system")
        messages += [await chat.ask(messages), Message("user", "go on")]
    assert [chat.continues(turn, turn - 1) for turn in range(1, 5)] == [True, not rewrite, True, True]
    assert re.findall(r"plan (\d)", text_of(chat.tree.context(4).tokens)) == list("01234")


@pytest.mark.parametrize("change", ["system", "tools", "reply"])
async def test_a_real_change_reaches_the_model(renderer, change):
    chat = Conversation(renderer, "the first")
    messages = [*deepcopy(OPENING), await chat.ask(OPENING), Message("user", "go on")]
    tools = deepcopy(TOOLS)
    if change == "tools":
        tools[0].description = "CHANGED"
    else:
        messages[0 if change == "system" else 2].content = "CHANGED"
    await chat.ask(messages, tools)
    assert "CHANGED" in text_of(chat.engine.requests[1].prompt) and not chat.continues(1, 0)
    assert 0 < chat.tree.calls[1].shared < len(chat.tree.context(0).tokens)


async def test_a_schema_is_shown_as_sent_and_its_key_order_breaks_nothing(renderer):
    chat = Conversation(renderer, "the first")
    messages = [*OPENING, await chat.ask(OPENING, [Tool("t", "", {"z": 1, "a": 2})]), Message("user", "go on")]
    await chat.ask(messages, [Tool("t", "", {"a": 2, "z": 1})])
    assert '"parameters": {"z": 1, "a": 2}}' in text_of(chat.tree.context(0).tokens) and chat.continues(1, 0)


async def test_a_transient_last_message_does_not_repeat_the_stored_messages(renderer):
    chat = Conversation(renderer, CALL)
    messages = list(OPENING)
    for _ in range(4):
        reply = await chat.ask([*messages, Message("user", "transient")])
        messages += [reply, Message("tool", "ok", tool_call_id=reply.tool_calls[0].id)]
    stored = [message for call in chat.tree.calls for message in call.messages if message.content != "transient"]
    assert stored == messages[:-1]


async def test_the_retry_that_the_harness_kept_is_the_one_continued(renderer):
    chat = Conversation(renderer, CALL)
    kept = await chat.ask(OPENING)
    _ = await chat.ask(OPENING)
    await chat.ask([*OPENING, kept, Message("tool", "x", tool_call_id=kept.tool_calls[0].id)])
    assert chat.continues(2, 0) and not chat.tree.calls[1].added


async def test_a_stop_sequence_cuts_text_and_tokens(renderer):
    chat = Conversation(renderer, "one, two; three")
    assert (await chat.ask(OPENING, stop=["three", "; "])).content == "one, two"
    assert text_of(chat.tree.calls[0].reply) == "one, two; " and len(chat.tree.calls[0].logprobs) == 10


async def test_a_reply_never_passes_the_context(renderer):
    length = len(renderer.render(OPENING, []))
    assert (await Conversation(renderer, "abc", context=length + 1).ask(OPENING, [])).content == "a"
    with pytest.raises(ContextOverflow):
        await Conversation(renderer, "abc", context=length).ask(OPENING, [])


class RoutingEngine(ScriptedEngine):
    """A token's experts are its index, from where they were asked for."""

    async def sample(self, request):
        sample = await super().sample(request)
        indices = range(request.experts_from, len(request.prompt) + len(sample.tokens) - 1)
        return replace(sample, experts=RoutedExperts.of([index.to_bytes(4) for index in indices]))


def routing_conversation(renderer):
    chat = Conversation(renderer)
    chat.engine = RoutingEngine(CALL)
    chat.backend = replace(chat.backend, engine=chat.engine, record_experts=True)
    return chat


def holds_only_its_own_experts(call):
    return list(map(int.from_bytes, call.experts)) == list(range(max(call.shared - 1, 0), call.length - 1))


async def test_a_history_that_is_rewritten_at_each_turn_asks_only_for_new_experts(renderer):
    chat = routing_conversation(renderer)
    messages = list(OPENING)
    for _ in range(4):
        reply = await chat.ask([*messages, Message("user", "a reminder that is gone at the next turn")])
        messages += [reply, Message("tool", "the result", tool_call_id=reply.tool_calls[0].id)]
        await chat.ask([Message("user", "a title, please")], tools=[])
    turns = chat.tree.calls[::2]
    requests = chat.engine.requests[::2]
    assert [call.parent for call in turns] == [None, 0, 2, 4]
    assert turns[1].shared < turns[2].shared < turns[3].shared
    assert [request.experts_from for request in requests[1:]] == [call.shared - 1 for call in turns[1:]]
    assert all(map(holds_only_its_own_experts, chat.tree.calls))


async def test_calls_in_flight_together_keep_the_experts_of_a_shared_prefix_once(renderer):
    chat = routing_conversation(renderer)
    await asyncio.gather(*(chat.ask([OPENING[0], Message("user", text)]) for text in ("one", "two")))
    await asyncio.gather(chat.ask([Message("user", "another")], tools=[]), chat.ask(OPENING))
    _, second, _, last = chat.tree.calls
    assert [request.experts_from for request in chat.engine.requests[:2]] == [0, 0]
    assert (second.parent, last.parent) == (0, 1) and last.shared >= second.shared > 20
    assert all(map(holds_only_its_own_experts, chat.tree.calls))
