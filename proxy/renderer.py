"""Messages to tokens and back, through the tokenizer's own chat template."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jinja2

from clawtree.core.errors import InputError, require
from clawtree.core.messages import Message, Tool, ToolCall
from clawtree.core.tokens import Ints
from clawtree.core.vision import ImageLayout
from clawtree.proxy import tool_format
from clawtree.proxy.arguments import arguments_of
from clawtree.proxy.chat import ApiError
from clawtree.proxy.control_tokens import ControlTokens
from clawtree.proxy.pictures import Pictures


class Renderer:
    def __init__(
        self,
        tokenizer: Any,
        stop_tokens: Sequence[int] = (),
        control: ControlTokens | None = None,
        layout: ImageLayout | None = None,
    ) -> None:
        require(tokenizer.chat_template, f"model={tokenizer.name_or_path} has no chat template; use an instruct model")
        self._tokenizer = tokenizer
        self._control = control or ControlTokens(tokenizer.backend_tokenizer)
        self.pictures = layout and Pictures(layout, tokenizer)
        self._placeholder = secrets.token_hex(12)
        self.native_tools = True  # While the template is probed.
        self.native_tools = self._template_speaks_our_tools()
        self.stop_tokens = frozenset({tokenizer.eos_token_id, *stop_tokens} - {None})
        try:
            opening = self._template([Message("user", "?")], [])
            self._after_reply([Message("user", "?")])
        except ApiError as error:
            raise InputError(f"model={tokenizer.name_or_path}: {error}") from None
        self._opened_thinking = "<think>" if opening.rstrip().endswith("<think>") else ""

    def render(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Ints:
        """The start of a conversation, up to where the model's reply begins."""
        return self._control.encode(self._template(messages, tools))

    def bridge(self, reply: Ints, echo: Message, messages: Sequence[Message]) -> Ints:
        """What follows a sampled reply, up to where the next one begins. `echo` is the harness's copy of it."""
        tokens = self._control.encode(self._after_reply(messages))
        return tokens[1:] if reply[-1] in self.stop_tokens and tokens[0] == reply[-1] else tokens

    def decode(self, reply: Ints) -> str:
        return self._control.decode(reply[:-1] if reply and reply[-1] in self.stop_tokens else reply)

    def parse(self, text: str, ending: Ints, tools: Sequence[Tool]) -> Message:
        """`ending` is the stop token behind the text, if there was one."""
        return tool_format.parse_reply(self._opened_thinking + text, tools, fences=not self.native_tools)

    def write(self, reply: Message, tools: Sequence[Tool]) -> Ints:
        """The tokens with which the model would give this reply, up to its stop token."""
        reply = reply if self.native_tools else tool_format.with_fences(reply, tools)
        question = Message("user", "?")
        opening = self._template([question], [])
        answers = [Message("tool", "?", tool_call_id=call.id) for call in reply.tool_calls] or [question]
        # A template may have closed the thinking already, and may end a reply only by starting the next message.
        for said in (reply, replace(reply, reasoning="")):
            for following in ([], answers):
                text = self._template([question, said, *following], [])
                start = next((n for n, (a, b) in enumerate(zip(opening, text, strict=False)) if a != b), len(opening))
                written = text[start:]
                if opening[start:].strip() == "<think>":  # It opens the thinking, and leaves that out of a history.
                    written = f"{self._control.escape(said.reasoning)}\n</think>\n\n{written}"
                elif start < len(opening):
                    continue
                tokens = self._control.encode(written)
                if ends := [index for index, token in enumerate(tokens) if token in self.stop_tokens]:
                    return tokens[: ends[0] + 1]
        raise ApiError("invalid", "the chat template does not write a reply as the model would sample it")

    def _after_reply(self, messages: Sequence[Message]) -> str:
        """Render a stand-in for the reply, so that the cost does not grow with the conversation."""
        text = self._template([Message("user", "?"), Message("assistant", self._placeholder), *messages], [])
        if self._placeholder not in text:
            raise ApiError("invalid", "the chat template leaves out earlier replies, so no conversation can go on")
        return text.partition(self._placeholder)[2]

    def _template_speaks_our_tools(self) -> bool:
        tool = Tool("probe", self._placeholder, {"type": "object", "properties": {}})
        call = ToolCall("call00000", tool.name, '{"key":"value"}')
        turns = [Message("assistant", tool_calls=[call]), Message("tool", "probed", tool_call_id=call.id)]
        try:
            text = self._template([Message("user", "?"), *turns], [tool])
        except ApiError:
            return False
        parsed = tool_format.parse_reply(text, [tool], fences=False).tool_calls
        return tool.description in text and "probed" in text and ToolCall("", call.name, call.arguments) in parsed

    def _template(self, messages: Sequence[Message], tools: Sequence[Tool]) -> str:
        escape = self._control.escape
        tools = [Tool(**escape(vars(tool))) for tool in tools]
        turns = self._turns(messages)
        if self.pictures and not tools and turns[0]["role"] == "system":
            for tag in ("<tool_call>", "</tool_call>"):  # A GUI agent shows its syntax there, in the model's tokens.
                turns[0]["content"] = turns[0]["content"].replace(escape(tag), tag)
        if tools and not self.native_tools:
            system = [turns.pop(0)["content"]] if turns[0]["role"] == "system" else []
            turns.insert(0, {"role": "system", "content": "\n\n".join([*system, tool_format.describe_tools(tools)])})
        return self._apply(turns, self._schemas(tools) if self.native_tools else None)

    def _schemas(self, tools: Sequence[Tool]) -> list[dict[str, Any]] | None:
        return [tool.as_function() for tool in tools] or None

    def _apply(self, turns: list[dict[str, Any]], schemas: list[dict[str, Any]] | None) -> str:
        if self.pictures and self.pictures.wants_parts:
            turns = [turn | {"content": self.pictures.parts(turn["content"])} for turn in turns]
        try:
            return self._tokenizer.apply_chat_template(turns, tools=schemas, add_generation_prompt=True, tokenize=False)
        except (jinja2.TemplateError, TypeError) as error:
            raise ApiError("invalid", f"the model's chat template refuses these messages: {error}") from None

    def _turns(self, messages: Sequence[Message]) -> list[dict[str, Any]]:
        """A later system message stays in place, as the user's: moved to the top, it would break every prefix."""
        turns: list[dict[str, Any]] = []
        previous = ""
        names = {call.id: call.name for message in messages for call in message.tool_calls}
        for message in messages:
            turn = self._turn(message)
            if "tool_call_id" in turn and message.tool_call_id in names:
                turn["name"] = self._control.escape(names[message.tool_call_id])
            if message.role == "system" and turns and turns[-1]["role"] != "system":
                turn["role"] = "user"
            recast = message.role != "user" or previous != "user"
            if turns and turns[-1]["role"] == turn["role"] and turn["role"] in ("system", "user") and recast:
                turns[-1]["content"] += "\n\n" + turn["content"]
            else:
                turns.append(turn)
            previous = message.role
        return turns

    def _turn(self, message: Message) -> dict[str, Any]:
        escape = self._control.escape
        content = escape(message.content)
        if self.pictures and message.images:
            content = self.pictures.mark(content, message)
        calls = [
            (escape(call.id), escape(call.name), escape(arguments_of(call.arguments))) for call in message.tool_calls
        ]
        if not self.native_tools:
            if message.role == "tool":
                return {"role": "user", "content": tool_format.write_result(content)}
            written = [tool_format.write_call(name, arguments) for _, name, arguments in calls]
            return {"role": message.role, "content": "\n".join(filter(None, [content, *written]))}
        turn = {"role": message.role, "content": content}
        if message.role == "tool":
            turn["tool_call_id"] = escape(message.tool_call_id)
        if message.reasoning:
            turn["reasoning_content"] = escape(message.reasoning)
        if calls:
            turn["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
                for id, name, arguments in calls
            ]
        return turn
