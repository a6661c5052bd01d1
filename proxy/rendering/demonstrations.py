"""A teacher's conversation as the tokens of a student that had given the same replies through the proxy."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Call, call_request
from clawtree.core.records.tokens import Ints, floats, ints
from clawtree.core.storage.images import data_url
from clawtree.proxy.arguments import exact_arguments, read_object
from clawtree.proxy.backends.prompts import build_prompt
from clawtree.proxy.backends.replies import read_reply
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.rendering.renderer import Renderer
from clawtree.proxy.sessions.call_tree import CallTree


@dataclass(frozen=True)
class Demonstration:
    request: ChatRequest
    reply: Message
    trained: bool


@dataclass(frozen=True)
class Forced:
    calls: list[Call]
    """A reply that is not trained is part of `added`."""
    too_long: int
    unreadable: int
    """Replies that are left out, as past the context, or as the student's parser would take them for something else."""
    images: dict[str, bytes]


def demonstrations_of(
    calls: Sequence[Call], labels: Collection[str], read_image: Callable[[str], bytes] | None = None
) -> Iterator[Demonstration]:
    """A reply that was cut short would teach stopping there."""
    url_of = cache(lambda name: data_url(read_image(name)) if name and read_image else "")
    for index, call in enumerate(calls):
        if call.request:
            trained = call.label in labels and call.finish != "length"
            messages, tools = call_request(calls, index)
            messages = [replace(message, images=list(map(url_of, message.images))) for message in messages]
            yield Demonstration(ChatRequest(messages, tools), call.messages[-1], trained)


def force(
    renderer: Renderer,
    lessons: Iterable[Demonstration],
    context: int,
    max_pixels: int | None = None,
    thinking: bool | None = None,
) -> Forced:
    """`thinking` is `sampling.thinking`. Unset, a conversation that has thoughts is rendered with thinking on."""
    lessons = list(lessons)
    if thinking is None and any(lesson.reply.reasoning.strip() for lesson in lessons):
        thinking = True
    tree = CallTree()
    trained = []
    too_long = 0
    unreadable = 0
    for lesson in lessons:
        request = replace(lesson.request, thinking=thinking)
        said = replace(lesson.reply, reasoning="") if thinking is False else lesson.reply
        history, prompt = build_prompt(renderer, tree, request, max_pixels)
        reply = renderer.write(said, request)
        if len(prompt.tokens) + len(reply) > context:
            too_long += lesson.trained
            continue
        trained.append(lesson.trained and reads_back(renderer, reply, said, request))
        unreadable += lesson.trained and not trained[-1]
        tree.record(history, Call(reply=reply), lesson.reply, prompt)
    calls = [_for_learner(*each) for each in zip(tree.calls, trained, strict=True)]
    return Forced(calls, too_long, unreadable, {each.hash: tree.images[each.hash] for c in calls for each in c.media})


def reads_back(renderer: Renderer, tokens: Ints, reply: Message, request: ChatRequest) -> bool:
    """Whether the proxy would read these tokens as this reply: its thinking, its text and its calls."""
    if any(read_object(call.arguments or "{}") is None for call in reply.tool_calls):
        return False
    return _meaning(read_reply(renderer, request, tokens, stopped=True).message) == _meaning(reply)


def _meaning(message: Message) -> list[object]:
    """A message without its white space. Arguments are JSON text, in which `true` differs from 1."""
    calls = [(call.name, json.dumps(exact_arguments(call.arguments), sort_keys=True)) for call in message.tool_calls]
    return [message.reasoning.split(), message.content.split(), calls]


def _for_learner(call: Call, trained: bool) -> Call:
    if not trained:
        return replace(call, added=call.added + call.reply, reply=ints(), messages=[])
    return replace(call, logprobs=floats([0]) * len(call.reply), versions=ints([0]) * len(call.reply), messages=[])
