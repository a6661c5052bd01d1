"""Messages as the turns that a chat template takes: escaped, and reshaped where the template is strict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from clawtree.core.records.messages import Message
from clawtree.proxy.arguments import exact_arguments
from clawtree.proxy.formats.base import ReplyFormat, Turn
from clawtree.proxy.rendering import tool_format
from clawtree.proxy.rendering.control_tokens import ControlTokens
from clawtree.proxy.rendering.images import ImageProcessor


@dataclass(frozen=True)
class TurnWriter:
    """Writes messages as the turns that one chat template takes.

    Where the template would refuse or lose part of a conversation, that part is reshaped:

    - With no system role, the system prompt starts the first user turn.
    - Where roles must alternate, user messages are joined, and an empty one precedes a reply that answers nothing.
    - With one call in a turn, parallel calls are written one by one, each with its result.
    - Text that would be dropped beside a call becomes a turn of its own.
    - A result that follows no call becomes a user turn, where the template needs a call.
    """

    control: ControlTokens
    image_processor: ImageProcessor | None
    format: ReplyFormat
    has_system: bool = True
    """Whether the template has a system role. If not, the system prompt leads the first user turn."""
    alternates: bool = False
    """Whether the template insists that the user and the assistant take turns."""

    @property
    def native_tools(self) -> bool:
        """Whether the template writes calls and results. If not, they are text in the default tool format."""
        return not isinstance(self.format, tool_format.DefaultFormat)

    def write(self, messages: Sequence[Message], described_tools: str = "", call_tags: bool = False) -> list[Turn]:
        """Return the turns.

        `described_tools` ends the system prompt. With `call_tags`, a `<tool_call>` in the system prompt is a control
        token.
        """
        names = {call.id: call.name for message in messages for call in message.tool_calls}
        groups = self._grouped(list(self._reshaped(messages)), names)
        turns = [group[0] | {"content": "\n\n".join(turn["content"] for turn in group)} for group in groups]
        if call_tags and turns and turns[0]["role"] == "system":
            for tag in ("<tool_call>", "</tool_call>"):
                turns[0]["content"] = turns[0]["content"].replace(self.control.escape(tag), tag)
        if described_tools:
            system = [turns.pop(0)["content"]] if turns and turns[0]["role"] == "system" else []
            turns.insert(0, {"role": "system", "content": "\n\n".join([*system, described_tools])})
        if not self.has_system and turns and turns[0]["role"] == "system":
            users = [turns.pop(1)["content"]] if turns[1:] and turns[1]["role"] == "user" else []
            turns[0] = {"role": "user", "content": "\n\n".join([turns[0]["content"], *users])}
        if self.alternates:
            turns = list(_alternating(turns))
        if self.image_processor and self.image_processor.wants_parts:
            turns = [turn | {"content": self.image_processor.parts(turn["content"])} for turn in turns]
        return turns

    def ends_with_result(self, messages: Sequence[Message]) -> bool:
        """Return whether the template gets the last message as a tool's result."""
        results = len(list(takewhile(lambda message: message.role == "tool", reversed(messages))))
        if not results or not self.native_tools:
            return False
        if not self.format.results_need_calls:
            return True
        return results < len(messages) and bool(messages[-results - 1].tool_calls)

    def _reshaped(self, messages: Sequence[Message]) -> Iterator[Message]:
        """Split up what the template would lose or refuse: text beside a call, and calls in parallel."""
        answering = False
        skipped: set[int] = set()
        for index, message in enumerate(messages):
            if index in skipped:
                continue
            if message.role != "tool":
                answering = bool(message.tool_calls)
            elif self.format.results_need_calls and not answering:
                message = replace(message, role="user", content=tool_format.write_result(message.content))
            if message.tool_calls and message.content.strip() and not self.format.text_beside_calls:
                yield replace(message, tool_calls=[])
                message = Message("assistant", tool_calls=message.tool_calls)
            if len(message.tool_calls) < 2 or self.format.parallel:
                yield message
                continue
            following = takewhile(lambda at: messages[at].role == "tool", range(index + 1, len(messages)))
            results = {messages[at].tool_call_id: at for at in following}
            for call in message.tool_calls:
                yield replace(message, tool_calls=[call])
                message = Message("assistant")
                at = results.pop(call.id, None)
                if at is not None:
                    skipped.add(at)
                    yield messages[at]

    def _grouped(self, messages: Sequence[Message], names: dict[str, str]) -> list[list[Turn]]:
        """Return the turns, with those together that become one.

        A later system message stays in place, as the user's: moved to the top, it would break every prefix.
        """
        groups: list[list[Turn]] = []
        previous = ""
        for message in messages:
            turn = self._turn(message, names)
            last_role = groups[-1][0]["role"] if groups else ""
            if message.role == "system" and last_role not in ("", "system"):
                turn["role"] = "user"
            apart = message.role == previous == "user" and not self.alternates
            if last_role == turn["role"] and last_role in ("system", "user") and not apart:
                groups[-1].append(turn)
            else:
                groups.append([turn])
            previous = message.role
        return groups

    def _turn(self, message: Message, names: dict[str, str]) -> Turn:
        escape = self.control.escape
        content = escape(message.content)
        if self.image_processor and message.images:
            content = self.image_processor.mark(content, message)
        calls = [
            (escape(call.id), escape(call.name), escape(exact_arguments(call.arguments))) for call in message.tool_calls
        ]
        if not self.native_tools:
            if message.role == "tool":
                return {"role": "user", "content": tool_format.write_result(content)}
            written = [tool_format.write_call(name, arguments) for _, name, arguments in calls]
            return {"role": message.role, "content": "\n".join(filter(None, [content, *written]))}
        turn = {"role": message.role, "content": content}
        if message.role == "tool":
            turn["tool_call_id"] = escape(message.tool_call_id)
            if message.tool_call_id in names:
                turn["name"] = escape(names[message.tool_call_id])
        if message.reasoning:
            turn["reasoning_content"] = escape(message.reasoning)
        if calls:
            turn["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
                for id, name, arguments in calls
            ]
        return self.format.adapt(turn) if message.role == "assistant" else turn


def _alternating(turns: Sequence[Turn]) -> Iterator[Turn]:
    """Put an empty user turn before each assistant turn that answers nothing."""
    previous = "system"
    for turn in turns:
        if turn["role"] == "assistant" and previous in ("system", "assistant"):
            yield {"role": "user", "content": ""}
        yield turn
        previous = turn["role"]
