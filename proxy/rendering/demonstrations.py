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
    """One request with a teacher's reply, for supervised fine-tuning. A reply that is not `trained` is only context."""

    request: ChatRequest
    reply: Message
    trained: bool


@dataclass(frozen=True)
class TokenizedDemonstrations:
    """A conversation's demonstrations as the calls that the learner trains on."""

    calls: list[Call]
    """The calls, in which a reply that is not trained is part of `added`."""
    too_long: int
    """The number of replies that are left out because they end past the context."""
    unreadable: int
    """The number that are not trained because the student's parser would take them for something else."""
    images: dict[str, bytes]


def demonstrations_of(
    calls: Sequence[Call], labels: Collection[str], read_image: Callable[[str], bytes] | None = None
) -> Iterator[Demonstration]:
    """Yield a demonstration for each call of a stored rollout that kept its request.

    A reply that was cut short is not trained, since it would teach stopping there.
    """
    url_of = cache(lambda name: data_url(read_image(name)) if name and read_image else "")
    for index, call in enumerate(calls):
        if call.request:
            trained = call.label in labels and call.finish != "length"
            messages, tools = call_request(calls, index)
            messages = [replace(message, images=list(map(url_of, message.images))) for message in messages]
            yield Demonstration(ChatRequest(messages, tools), call.messages[-1], trained)


def tokenize_demonstrations(
    renderer: Renderer,
    demonstrations: Iterable[Demonstration],
    context: int,
    max_pixels: int | None = None,
    thinking: bool | None = None,
) -> TokenizedDemonstrations:
    """Tokenise a conversation's demonstrations as the proxy would if the student had sampled them (teacher forcing).

    `thinking` is `sampling.thinking`. Unset, a conversation that has thoughts is rendered with thinking on.
    """
    demonstrations = list(demonstrations)
    if thinking is None and any(demonstration.reply.reasoning.strip() for demonstration in demonstrations):
        thinking = True
    tree = CallTree()
    trained = []
    too_long = 0
    unreadable = 0
    for demonstration in demonstrations:
        request = replace(demonstration.request, thinking=thinking)
        target = replace(demonstration.reply, reasoning="") if thinking is False else demonstration.reply
        history, prompt = build_prompt(renderer, tree, request, max_pixels)
        reply = renderer.write(target, request)
        if len(prompt.tokens) + len(reply) > context:
            if demonstration.trained:
                too_long += 1
            continue
        trained.append(demonstration.trained and reads_back(renderer, reply, target, request))
        if demonstration.trained and not trained[-1]:
            unreadable += 1
        tree.record(history, Call(reply=reply), demonstration.reply, prompt)
    calls = [_for_learner(*each) for each in zip(tree.calls, trained, strict=True)]
    images = {media.hash: tree.images[media.hash] for call in calls for media in call.media}
    return TokenizedDemonstrations(calls, too_long=too_long, unreadable=unreadable, images=images)


def reads_back(renderer: Renderer, tokens: Ints, reply: Message, request: ChatRequest) -> bool:
    """Return whether the proxy would read these tokens as this reply: its thinking, its text and its calls."""
    if any(read_object(call.arguments or "{}") is None for call in reply.tool_calls):
        return False
    return _meaning(read_reply(renderer, request, tokens, stopped=True).message) == _meaning(reply)


def _meaning(message: Message) -> list[object]:
    """Return a message without its white space. Arguments are JSON text, in which `true` differs from 1."""
    calls = [(call.name, json.dumps(exact_arguments(call.arguments), sort_keys=True)) for call in message.tool_calls]
    return [message.reasoning.split(), message.content.split(), calls]


def _for_learner(call: Call, trained: bool) -> Call:
    if not trained:
        return replace(call, added=call.added + call.reply, reply=ints(), messages=[])
    return replace(call, logprobs=floats([0]) * len(call.reply), versions=ints([0]) * len(call.reply), messages=[])
