"""Checking a renderer against the model's own chat template, with no weights.

`clawtree doctor model=NAME` runs these checks for one model, and the tests run them for every family.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from clawtree.core.records.messages import Message, Tool, ToolCall
from clawtree.core.records.rollout import Call, call_tokens
from clawtree.core.records.tokens import Ints, ints
from clawtree.proxy.backends.prompts import build_prompt
from clawtree.proxy.backends.replies import read_reply
from clawtree.proxy.chat import ApiError, ChatRequest
from clawtree.proxy.rendering.demonstrations import Demonstration, reads_back, tokenize_demonstrations
from clawtree.proxy.rendering.encoding.patterns import shared_length
from clawtree.proxy.rendering.renderer import Renderer
from clawtree.proxy.sessions.call_tree import CallTree

_OPTIONAL_TEXT = {"anyOf": [{"type": "string"}, {"type": "null"}]}
_ARGUMENTS: dict[str, tuple[dict[str, Any], Any]] = {
    "text": ({"type": "string"}, '  Two "lines",\n\\ and 世界.\n'),
    "empty": ({"type": "string"}, ""),
    "digits": ({"type": "string"}, "02134"),
    "word": ({"type": "string"}, "False"),
    "tags": ({"type": "string"}, "a </parameter> b </tool_call> c </arg_value> d </think> e"),
    "version": (_OPTIONAL_TEXT, "3.10"),
    "nothing": ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, None),
    "yes": ({"type": "boolean"}, True),
    "no": ({"type": "boolean"}, False),
    "count": ({"type": "integer"}, -3),
    "large": ({"type": "integer"}, 123456789012345678901234567890),
    "ratio": ({"type": "number"}, 0.25),
    "list": ({"type": "array", "items": {"type": "string"}}, ["a", 1, None, [True]]),
    "object": ({"type": "object", "properties": {}}, {"a": {"b": False}, "c": "}"}),
}
"""Every JSON type: each argument's schema and value."""
_PROPERTIES = {name: schema | {"description": "A value."} for name, (schema, _) in _ARGUMENTS.items()}
TOOL = Tool("record", "Records values.", {"type": "object", "properties": _PROPERTIES, "required": ["text"]})
EVERY_TYPE = ToolCall("call00001", TOOL.name, json.dumps({name: value for name, (_, value) in _ARGUMENTS.items()}))

_SYSTEM = Message("system", "Be brief.")
_QUESTION = Message("user", "What is <b>two</b> and two?")
_ANSWER = Message("assistant", "It is four.")
_THOUGHT = "Two and two make four."
_FOLLOW_UP = Message("user", "Are you sure?")
_CALLING = Message("assistant", tool_calls=[ToolCall("call00000", TOOL.name, '{"count": 4, "no": false}')])
_RESULT = Message("tool", "Recorded.", tool_call_id="call00000")


@dataclass(frozen=True)
class Finding:
    """The result of one check, with the first difference if it failed."""

    name: str
    passed: bool
    detail: str


def check_renderer(renderer: Renderer) -> list[Finding]:
    """Run every check on a renderer."""
    checks: list[tuple[str, Callable[[Renderer], Iterator[str]], str]] = [
        ("prompts", _prompt_problems, "prompts equal the chat template's"),
        ("tool calls", _call_problems, "calls with every JSON type read back"),
        ("thinking", _thinking_problems, "thinking is kept apart from the answer"),
        ("control tokens", _control_problems, "text that spells one stays text, in prompts and replies"),
        ("sft", _sft_problems, "it trains the tokens that the proxy would build"),
    ]
    findings = []
    for name, problems, success in checks:
        try:
            problem = next(problems(renderer), None)
        except ApiError as error:
            problem = str(error)
        findings.append(Finding(name, problem is None, problem or success))
    return findings


def _prompt_problems(renderer: Renderer) -> Iterator[str]:
    """Compare first prompts, and what continues a sampled reply."""
    tools = [TOOL] if renderer.lists_tools else []
    conversations: list[tuple[list[Message], list[Tool]]]
    conversations = [([_QUESTION], []), ([_SYSTEM, _QUESTION], []), ([_QUESTION, _ANSWER, _FOLLOW_UP], [])]
    if renderer.native_tools:
        conversations += [([_SYSTEM, _QUESTION], tools), ([_QUESTION, _CALLING, _RESULT], tools)]
    if not _by_template(renderer, [_QUESTION], [], None):
        yield "the model has no chat template to compare with"
    for thinking in (None, True, False) if renderer.thinking.switchable else (None,):
        for messages, offered in conversations:
            if not (text := _by_template(renderer, messages, offered, thinking)):
                continue
            expected = _encode(renderer, text)
            prompt = renderer.render(messages, offered, thinking)
            if prompt != expected:
                yield _difference("a prompt", _decode(renderer, prompt), text)
            if len(messages) == 3:
                reply = renderer.write(messages[1], ChatRequest(messages[:1], offered, thinking=thinking))
                bridge = renderer.bridge(reply, messages[1], messages[2:], thinking)
                # The stop token is left out of it: gpt-oss's template writes another once the reply is history.
                if expected[-len(bridge) :] != bridge or expected[-len(bridge) - 2] != reply[-2]:
                    ours = _decode(renderer, reply[-2:] + bridge)
                    yield f"the next turn is {ours!r}, where the template has {text[-len(ours) :]!r}"


def _call_problems(renderer: Renderer) -> Iterator[str]:
    replies = {
        "a call with every JSON type": Message("assistant", tool_calls=[EVERY_TYPE]),
        "a call with no arguments": Message("assistant", tool_calls=[ToolCall("call00001", TOOL.name, "{}")]),
        "a call behind text": replace(_CALLING, content="I will note it."),
        "an empty answer": Message("assistant"),
        "an answer in JSON": Message("assistant", '{"name": "Ada", "age": 36}'),
    }
    if renderer.format.parallel:
        replies["two calls"] = Message("assistant", tool_calls=[*_CALLING.tool_calls, EVERY_TYPE])
    for what, reply in replies.items():
        yield from _round_trip(renderer, what, reply, ChatRequest([_QUESTION], [TOOL]))


def _thinking_problems(renderer: Renderer) -> Iterator[str]:
    for messages in ([_QUESTION], [_QUESTION, _CALLING, _RESULT]):
        request = ChatRequest(messages, [TOOL], thinking=True, stop=["make four"])
        if renderer.position(request) != "closed":
            for reply in (_ANSWER, _CALLING):
                yield from _round_trip(renderer, "a reply with a thought", replace(reply, reasoning=_THOUGHT), request)
        request = replace(request, thinking=False)
        if renderer.position(request) == "open":
            yield "thinking cannot be turned off"
        yield from _round_trip(renderer, "a reply without a thought", _ANSWER, request)


def _control_problems(renderer: Renderer) -> Iterator[str]:
    spelled = " ".join(renderer.tokenizer.convert_ids_to_tokens(sorted(renderer.control_ids)))

    def conversation(text: str) -> tuple[list[Message], Tool]:
        call = ToolCall("call00000", TOOL.name, json.dumps({"text": text}))
        said = [Message("system", text), Message("user", text), Message("assistant", text, text, [call])]
        return [*said, replace(_RESULT, content=text)], replace(TOOL, description=text)

    def controls(text: str) -> list[int]:
        messages, tool = conversation(text)
        return [token for token in renderer.render(messages, [tool]) if token in renderer.control_ids]

    if controls(spelled) != controls("plain"):
        yield "text in a message becomes a control token"
    messages, tool = conversation(f"Some tokens: {spelled}")
    request = ChatRequest([_QUESTION], [tool], thinking=True)
    yield from _round_trip(renderer, "a reply that spells control tokens", messages[2], request)


def _sft_problems(renderer: Renderer) -> Iterator[str]:
    """Compare a written reply with the template's last turn, and a tokenised demonstration with the proxy's tokens."""
    thought = _THOUGHT if renderer.thinking.possible else ""
    thinking = True if thought else None
    replies = [replace(_CALLING, reasoning=thought), replace(_ANSWER, reasoning=thought), _ANSWER]
    tools = [TOOL] if renderer.lists_tools else []
    for reply in replies[:2] if renderer.native_tools else replies[1:2]:
        text = _by_template(renderer, [_QUESTION, reply], tools, thinking, generation=False)
        prompt = _decode(renderer, renderer.render([_QUESTION], tools, thinking))
        ours = prompt + _decode(renderer, renderer.write(reply, ChatRequest([_QUESTION], tools, thinking=thinking)))
        # Some templates drop every thought, or write no turn as it is sampled. GLM's leaves out the stop token.
        comparable = text.startswith(prompt) and (thought in text if thought else "</think>" not in text)
        if comparable and not (text.startswith(ours) or ours.startswith(text)):
            yield _difference("a trained reply", ours, text)

    tree = CallTree()
    messages = [_SYSTEM, _QUESTION]
    demonstrations = []
    for reply in replies:
        request = ChatRequest(list(messages), [TOOL], thinking=thinking)
        history, built = build_prompt(renderer, tree, request)
        tokens = renderer.write(reply, request)
        message = read_reply(renderer, request, tokens, stopped=True).message
        tree.record(history, Call(reply=tokens), message, built)
        demonstrations.append(Demonstration(replace(request, thinking=None), message, trained=True))
        messages.append(replace(message, reasoning=""))
        messages += [replace(_RESULT, tool_call_id=call.id) for call in message.tool_calls] or [_FOLLOW_UP]
    tokenized = tokenize_demonstrations(renderer, demonstrations, context=1 << 20)
    if tokenized.unreadable or [call.reply for call in tokenized.calls] != [call.reply for call in tree.calls]:
        yield "it trains other replies than the proxy sampled"
    if call_tokens(tokenized.calls, len(replies) - 1) != call_tokens(tree.calls, len(replies) - 1):
        yield "it builds other prompts than the proxy"
    if [call.shared for call in tree.calls[1:]] != [call.length for call in tree.calls[:-1]]:
        yield "a conversation does not continue its own tokens"


def _round_trip(renderer: Renderer, what: str, reply: Message, request: ChatRequest) -> Iterator[str]:
    tokens = renderer.write(reply, request)
    if [token in renderer.stop_tokens for token in tokens] != [False] * (len(tokens) - 1) + [True]:
        yield f"{what} does not end at its one stop token"
    if not reads_back(renderer, tokens, reply, request):
        yield f"{what} does not read back from {renderer.decode(tokens)[:300]!r}"


def _by_template(
    renderer: Renderer, messages: Sequence[Message], tools: list[Tool], thinking: bool | None, generation: bool = True
) -> str:
    """Return the text that transformers gives, with none of the renderer's code. Empty if the template refuses."""
    switch = {} if thinking is None else {"enable_thinking": thinking, "thinking": thinking}
    schemas = [tool.as_function() for tool in tools] or None
    for read_arguments in (json.loads, str):
        turns = [_turn(renderer, message, read_arguments) for message in messages]
        try:
            return renderer.tokenizer.apply_chat_template(
                turns, tools=schemas, add_generation_prompt=generation, tokenize=False, **switch
            )
        except Exception:  # A template is a program, and refuses in any way.
            continue
    return ""


def _turn(renderer: Renderer, message: Message, read_arguments: Callable[[str], Any]) -> dict[str, Any]:
    turn: dict[str, Any] = {"role": message.role, "content": message.content}
    if renderer.image_processor and renderer.image_processor.wants_parts:
        turn["content"] = [{"type": "text", "text": message.content}]
    if message.reasoning:
        turn |= {"reasoning_content": message.reasoning, "thinking": message.reasoning}
    if message.role == "tool":
        turn |= {"tool_call_id": message.tool_call_id, "name": TOOL.name}
    for call in message.tool_calls:
        function = {"name": call.name, "arguments": read_arguments(call.arguments)}
        turn.setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
    return turn


def _encode(renderer: Renderer, text: str) -> Ints:
    return ints(renderer.tokenizer.encode(text, add_special_tokens=False))


def _decode(renderer: Renderer, tokens: Ints) -> str:
    return renderer.tokenizer.backend_tokenizer.decode(tokens.tolist(), skip_special_tokens=False)


def _difference(what: str, ours: str, template: str) -> str:
    if ours == template:
        return f"{what} has the template's text, in other tokens"
    start = max(shared_length(ours, template) - 20, 0)
    return f"{what} has {ours[start : start + 80]!r}, where the template has {template[start : start + 80]!r}"
