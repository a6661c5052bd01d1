"""The renderer: messages to tokens and back, through the model's own chat template.

Nothing here knows a model by name. The template is probed once, for the format of its tool calls, the turns that it
takes, its thinking and its stop tokens.

With a ChatML template, and leaving out the line breaks, a conversation's tokens come from three places:

    render([user "Hi"])          <|im_start|>user Hi<|im_end|> <|im_start|>assistant
    the engine samples           Hello!<|im_end|>
    bridge(..., [user "Bye"])    <|im_start|>user Bye<|im_end|> <|im_start|>assistant

The second prompt is these three in a row, so the sampled reply is never tokenised again. To find the bridge, the
template renders a short stand-in conversation, `[question, placeholder reply, user "Bye"]`, and all that follows the
placeholder is kept. The stop token is dropped from its start if the model sampled that itself.

`parse` reads a sampled reply as a message. `write` is its inverse, which supervised fine-tuning uses.
"""

import re
import secrets
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

from clawtree.core.errors import InputError, require
from clawtree.core.records.image_layout import ImageLayout
from clawtree.core.records.messages import Message, Tool, ToolCall
from clawtree.core.records.tokens import Ints
from clawtree.proxy.arguments import exact_arguments, write_object
from clawtree.proxy.chat import ApiError, ChatRequest
from clawtree.proxy.formats import FORMATS
from clawtree.proxy.formats.base import Position, ReplyFormat
from clawtree.proxy.formats.reply_syntax import CallSyntax, ReplySyntax, Spelling
from clawtree.proxy.remembered import remembered
from clawtree.proxy.rendering import tool_format
from clawtree.proxy.rendering.control_tokens import ControlTokens
from clawtree.proxy.rendering.images import ImageProcessor
from clawtree.proxy.rendering.spelling import call_syntax
from clawtree.proxy.rendering.templates import ChatTemplate, Schemas, Template
from clawtree.proxy.rendering.thinking import ANSWER, QUESTION, ReplyStart, Thinking
from clawtree.proxy.rendering.turns import TurnWriter

_PLACEHOLDER = secrets.token_hex(12)
_PROBE_TOOL = Tool("probe", _PLACEHOLDER, {"type": "object", "properties": {"key": {"type": "string"}}})
_PROBE_CALL = ToolCall("call00000", _PROBE_TOOL.name, '{"key":"value"}')
_PROBE_RESULT = Message("tool", "R7r7r7", tool_call_id=_PROBE_CALL.id)
_IN_HISTORY = {"<|return|>": "<|end|>", "<|eom_id|>": "<|eot_id|>"}
"""Stop tokens in whose place a template writes another, once the reply is history."""


class Renderer:
    """Turns one model's conversations into tokens, and its sampled tokens into replies."""

    def __init__(
        self,
        tokenizer: Any,
        stop_tokens: Sequence[int] = (),
        control: ControlTokens | None = None,
        layout: ImageLayout | None = None,
        template: Template | None = None,
        fallback: ReplyFormat | None = None,
    ) -> None:
        """Probe the template. `fallback` is the format for one that writes its calls in none of the known formats."""
        self.tokenizer = tokenizer
        self.template = template or ChatTemplate(tokenizer)
        self._control = control or ControlTokens(tokenizer.backend_tokenizer)
        self.control_ids = frozenset(self._control.spellings)
        self.image_processor = ImageProcessor(layout, tokenizer) if layout else None
        self._show_tools = remembered(self._escape_and_show)
        try:
            self._turns = self._probe_turns(fallback or tool_format.DefaultFormat())
            self.format = self._turns.format
            self.native_tools = self._turns.native_tools
            self.lists_tools = self.native_tools and self._shows([QUESTION], _PLACEHOLDER, self._turns, [_PROBE_TOOL])
            """Whether the template describes the tools. If not, the system prompt does."""
            self.thinking = Thinking(self.template, self._turns)
            self._probe_stops([tokenizer.eos_token_id, *stop_tokens])
            self._after_reply(ANSWER, [QUESTION], None)
        except ApiError as error:
            raise InputError(f"model={tokenizer.name_or_path}: {error}") from None

    def render(
        self, messages: Sequence[Message], tools: Sequence[Tool], thinking: bool | None = None, prefill: str = ""
    ) -> Ints:
        """Tokenise the start of a conversation, up to where the model's reply begins."""
        described, schemas = self._show_tools(tools)
        # A GUI agent shows its syntax in the system prompt, in the model's tokens.
        turns = self._turns.write(messages, described, call_tags=bool(self.image_processor) and not tools)
        text = self.template(turns, schemas, self.thinking.switch(thinking))
        return self._control.encode(text + self._opening(messages, thinking, prefill))

    def bridge(
        self, reply: Ints, echo: Message, messages: Sequence[Message], thinking: bool | None = None, prefill: str = ""
    ) -> Ints:
        """Tokenise what follows a sampled reply, up to where the next begins. `echo` is the harness's copy of it."""
        text = self._after_reply(echo, messages, thinking)
        if reply[-1] in self.stop_tokens and self._stop.match(text.lstrip()):
            text = text.lstrip()
        tokens = self._control.encode(text + self._opening([echo, *messages], thinking, prefill))
        ended = reply[-1] in self.stop_tokens and tokens[0] in (reply[-1], self._in_history.get(reply[-1]))
        return tokens[1:] if ended else tokens

    def count_text(self, text: str) -> int:
        """Return the number of tokens in plain text."""
        return len(self._control.encode(self._control.escape(text)))

    def decode(self, reply: Ints) -> str:
        """Return a reply's text, without its stop token."""
        return self._control.decode(self._without_stop(reply))

    def decode_escaped(self, reply: Ints, request: ChatRequest) -> str:
        """Return the text that `parse` takes: only the control tokens that were sampled are spelled plainly in it."""
        tokens = self._without_stop(reply)
        if request.prefill:  # SentencePiece would drop the space with which a continuation begins.
            text = self._control.decode_escaped(self._answer_end + tokens).removeprefix(self._end_by_has_calls[False])
        else:
            text = self._control.decode_escaped(tokens)
        if not self.native_tools:  # The default format's tags are text, so any spelling of them counts.
            for tag in ("<tool_call>", "</tool_call>"):
                text = text.replace(self._control.escape(tag), tag)
        return text

    def position(self, request: ChatRequest) -> Position:
        """Return where the request's prompt leaves the model."""
        return "answer" if request.prefill else self._start(request.messages, request.thinking).position

    def parse(self, text: str, request: ChatRequest) -> Message:
        """Return the reply that escaped text spells. A call that the request does not allow stays text."""
        position = self.position(request)
        if position == "closed":
            text = text.removeprefix(self._start(request.messages, request.thinking).without_thought)
        tools = [] if request.tool_choice == "none" else request.tools
        return self.format.read(text, tools, position, request.allowed_tools)

    def write(self, reply: Message, request: ChatRequest) -> Ints:
        """Return the tokens with which the model would give this reply to the request, up to its stop token."""
        start = self._start(request.messages, request.thinking)
        if not self.native_tools:
            reply = tool_format.with_fences(reply, request.tools)
        answer = self._write_answer(reply)
        if not reply.reasoning.strip() or start.position == "closed":
            # SmolVLM samples the space behind `Assistant:`, so a reply that it gave has that space already.
            return self._control.encode(start.without_thought + answer.removeprefix(start.without_thought))
        thought = start.before_thought + self._control.escape(reply.reasoning.strip())
        return self._control.encode(thought + start.after_thought + answer)

    def syntax(self, request: ChatRequest) -> ReplySyntax:
        """Return how the model spells its reply to the request."""
        start = self._start(request.messages, request.thinking)
        split = self._control.split
        position = self.position(request)
        has_tokens = any(isinstance(piece, int) for piece in split(start.after_thought))
        may_think = position == "free" and has_tokens and self.thinking.mode(request.thinking)
        thinking: Literal["open", "optional", "none"] = "none"
        if position == "open":
            thinking = "open"
        elif may_think:
            thinking = "optional"
        return ReplySyntax(
            thinking=thinking,
            thinking_open=split(start.before_thought),
            thinking_close=split(start.after_thought.lstrip()),
            answer_open=split("" if request.prefill else self.format.answer_open),
            answer_end=split(self._end_by_has_calls[False]),
            calls=self._call_syntax,
        )

    def spell(self, spelling: Spelling) -> Ints:
        """Tokenise a `Spelling`, whose texts stay text."""
        names = self._control.spellings
        escape = self._control.escape
        return self._control.encode(
            "".join(names[part] if isinstance(part, int) else escape(part) for part in spelling)
        )

    def require_thinking(self, thinking: bool) -> None:
        """Refuse `sampling.thinking=on` for a model whose template shows no thinking. Every model can do without."""
        require(
            self.thinking.possible or not thinking,
            f"sampling.thinking=on, but the chat template of {self.tokenizer.name_or_path} has no thinking to turn on; "
            "set sampling.thinking=auto",
        )

    @cached_property
    def _call_syntax(self) -> CallSyntax | None:
        return self._find_call_syntax()

    def _find_call_syntax(self) -> CallSyntax | None:
        return call_syntax(self.format, self._write_answer, self._control)

    @cached_property
    def _example_call(self) -> str:
        name, arguments = tool_format.EXAMPLE_CALL
        written = self._write_answer(Message("assistant", tool_calls=[ToolCall("", name, write_object(arguments))]))
        return written.removesuffix(self._end_by_has_calls[True])

    def _escape_and_show(self, tools: Sequence[Tool]) -> tuple[str, Schemas]:
        """Return the tools as the end of the system prompt, and as the template takes them. One of these is empty."""
        tools = [Tool(**self._control.escape(vars(tool))) for tool in tools]
        schemas = [tool.as_function() for tool in tools] if tools and self.lists_tools else None
        return self._describe(tools), schemas

    def _describe(self, tools: Sequence[Tool]) -> str:
        """Return what the system prompt must say about the tools, which is nothing if the template lists them."""
        if not tools or self.lists_tools:
            return ""
        if self.native_tools:
            return tool_format.list_tools(tools, self._example_call)
        return tool_format.describe_tools(tools)

    def _start(self, messages: Sequence[Message], thinking: bool | None) -> ReplyStart:
        return self.thinking.start(thinking, self._turns.ends_with_result(messages))

    def _opening(self, messages: Sequence[Message], thinking: bool | None, prefill: str) -> str:
        """Return what follows the template's prompt.

        A prefill is the start of the answer, so the thinking ends before it.
        """
        start = self._start(messages, thinking)
        if not prefill:
            return start.suffix
        return start.suffix + start.without_thought + self.format.answer_open + self._control.escape(prefill)

    def _without_stop(self, reply: Ints) -> Ints:
        return reply[:-1] if reply and reply[-1] in self.stop_tokens else reply

    def _after_reply(self, echo: Message, messages: Sequence[Message], thinking: bool | None) -> str:
        """Return the text that the template writes behind a reply.

        A stand-in takes the reply's place, so that the cost does not grow with the conversation.
        """
        stand_in = Message("assistant", _PLACEHOLDER)
        has_results = echo.tool_calls and messages and messages[0].role == "tool"
        answered = has_results and self.native_tools and self._end_by_has_calls[True]
        if answered:  # Templates take a result's name, or its place among the results, from the calls.
            calls = echo.tool_calls if self.format.parallel else echo.tool_calls[:1]
            arguments = write_object({"key": _PLACEHOLDER})
            stand_in = Message("assistant", tool_calls=[replace(call, arguments=arguments) for call in calls])
        text = self._probe([QUESTION, stand_in, *messages], self.thinking.switch(thinking), True)
        _, found, text = text.rpartition(_PLACEHOLDER)
        stop = self._stop.search(text) if answered else None
        if not found or (answered and not stop):
            raise ApiError("invalid", "the chat template leaves out earlier replies, so no conversation can go on")
        return text[stop.start() :] if stop else text

    def _write_answer(self, reply: Message) -> str:
        """Return the text of a reply behind its thinking, with its stop token."""
        escape = self._control.escape
        calls = [(escape(call.name), escape(exact_arguments(call.arguments))) for call in reply.tool_calls]
        if calls and (written := self.format.write(escape(reply.content), calls)):
            return written
        text = self._reply_text(replace(reply, reasoning=""))
        end = self._end_by_has_calls[bool(calls) and self.native_tools]
        lead = self._answer_lead
        if not text.startswith(lead):  # GLM-4.5 writes the line break before an answer only if there is one.
            lead = lead.rstrip()
        if not text.startswith(lead) or not end:
            raise ApiError("invalid", "the chat template does not write a reply as the model would sample it")
        text = self.format.answer_open + text.removeprefix(lead)
        stop = self._stop.search(text)
        return text[: stop.end()] if stop else text + end

    def _reply_text(self, reply: Message, *following: Message) -> str:
        """Return all that the template writes behind a question which this reply answers."""
        return self._probe([QUESTION, reply, *following], None, False).partition(QUESTION.content)[2]

    def _probe(self, messages: list[Message], switch: bool | None, generation: bool) -> str:
        return self.template(self._turns.write(messages), None, switch, generation)

    def _shows(self, messages: list[Message], text: str, turns: TurnWriter, tools: Sequence[Tool] = ()) -> bool:
        """Return whether the template takes the messages, and writes that text."""
        return text in self._attempt(messages, turns, tools)

    def _attempt(self, messages: list[Message], turns: TurnWriter, tools: Sequence[Tool]) -> str:
        try:
            return self.template(turns.write(messages), [tool.as_function() for tool in tools] or None)
        except ApiError:
            return ""

    def _probe_turns(self, fallback: ReplyFormat) -> TurnWriter:
        """Find the format of the template's calls, and the turns that it refuses."""
        writers = (TurnWriter(self._control, self.image_processor, format) for format in FORMATS)
        turns = next(filter(self._reads_template, writers), TurnWriter(self._control, self.image_processor, fallback))
        return replace(
            turns,
            has_system=self._shows([Message("system", _PLACEHOLDER), QUESTION], _PLACEHOLDER, turns),
            alternates=not self._shows([QUESTION, Message("user", _PLACEHOLDER)], _PLACEHOLDER, turns),
        )

    def _reads_template(self, turns: TurnWriter) -> bool:
        """Return whether the writer's format reads back a call that the template wrote."""
        format = turns.format
        if not all(token in self._control.ids for token in format.tokens):
            return False
        messages = [QUESTION, Message("assistant", tool_calls=[_PROBE_CALL]), _PROBE_RESULT]
        text = self._attempt(messages, turns, [_PROBE_TOOL])
        if _PROBE_RESULT.content not in text or (format.needs_listed_tools and _PLACEHOLDER not in text):
            return False
        reply = text.partition(QUESTION.content)[2]
        starts = [reply.index(trigger) for trigger in format.triggers if trigger in reply]
        found = format.calls(reply[min(starts, default=0) :], [_PROBE_TOOL])
        return any((call.name, call.arguments) == (_PROBE_CALL.name, {"key": "value"}) for call in found)

    def _probe_stops(self, listed: Sequence[int | None]) -> None:
        """Find the tokens that end a reply. A generation config may lack the one that the template writes."""
        ids = self._control.ids
        self._answer_lead, _, ending = self._reply_text(ANSWER).partition(ANSWER.content)
        own = [piece for piece in self._control.split(ending.lstrip())[:1] if isinstance(piece, int)]
        stops = [*listed, *own, *map(ids.get, self.format.stops)]
        self.stop_tokens = frozenset(token for token in stops if token is not None)
        self._in_history = {ids[stop]: ids.get(other) for stop, other in _IN_HISTORY.items() if stop in ids}
        spellings = [spelling for spelling, token in ids.items() if token in self.stop_tokens]
        self._stop = re.compile("|".join(map(re.escape, spellings)) or "(?!)")
        # GLM ends a reply only by starting the next message.
        self._end_by_has_calls = {
            False: self._first_stop(ending + self._reply_text(ANSWER, QUESTION).partition(ANSWER.content)[2])
        }
        """The stop token that ends a reply, by whether it has calls. Empty if the template writes none."""
        self._end_by_has_calls[True] = self._end_by_has_calls[False]
        if self.native_tools:
            text = self._reply_text(Message("assistant", tool_calls=[_PROBE_CALL]), _PROBE_RESULT)
            self._end_by_has_calls[True] = self._first_stop(
                text.rpartition(_PROBE_RESULT.content)[0].partition("value")[2]
            )
        self._answer_end = self._control.encode(self._end_by_has_calls[False])

    def _first_stop(self, text: str) -> str:
        stop = self._stop.search(text)
        return stop[0] if stop else ""
