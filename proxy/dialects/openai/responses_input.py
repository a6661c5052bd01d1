"""The input items of OpenAI Responses, as messages."""

from clawtree.core.records.messages import Message
from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects.content import text_of, tool_text
from clawtree.proxy.dialects.fields import Json, blocks, entries, images_of, optional, required
from clawtree.proxy.dialects.openai.chat import decode_message
from clawtree.proxy.dialects.openai.responses_tools import CALL_TYPES, decode_call, decode_tools


def input_items(body: Json) -> list[Json]:
    if isinstance(body.get("input"), str):
        return [{"role": "user", "content": body["input"]}]
    return entries(body, "input", dict)


def decode_items(items: list[Json]) -> list[Message]:
    """Join the items into messages. One reply is several items: its reasoning, its text, then its calls."""
    messages: list[Message] = []
    for item in items:
        kind = optional(item, "type", "message")
        if kind == "message":
            message = decode_message(item)
            only_thought = bool(messages) and messages[-1] == Message("assistant", reasoning=messages[-1].reasoning)
            if message.role == "assistant" and only_thought:
                message.reasoning = messages.pop().reasoning
            messages.append(message)
        elif kind in CALL_TYPES:
            if not messages or messages[-1].role != "assistant":
                messages.append(Message("assistant"))
            messages[-1].tool_calls.append(decode_call(item))
        elif kind == "reasoning":
            parts = blocks(item, "content") or blocks(item, "summary")
            messages.append(Message("assistant", reasoning="\n".join(optional(part, "text", "") for part in parts)))
        elif kind != "additional_tools":
            messages.append(_decode_result(kind, item))
    return messages


def _decode_result(kind: str, item: Json) -> Message:
    result = Message("tool")
    if kind in ("function_call_output", "custom_tool_call_output", "local_shell_call_output"):
        result.content = text_of(item, "output", from_tool=True)
        result.images = images_of(item, "output")
    elif kind == "shell_call_output":
        result.content = "\n".join(map(_command_output, entries(item, "output", dict)))
    elif kind == "apply_patch_call_output":
        result.content = f"[{required(item, 'status', str)}] {optional(item, 'output', '')}".rstrip()
    elif kind == "tool_search_output":
        result.content = "\n".join(tool_text(tool) for tool, _ in decode_tools(entries(item, "tools", dict)))
    else:
        raise ApiError("invalid", f"an item of the type `{kind[:100]}` is not supported")
    named_by_id = kind == "local_shell_call_output" and not item.get("call_id")
    result.tool_call_id = required(item, "id" if named_by_id else "call_id", str)
    return result


def _command_output(output: Json) -> str:
    outcome = required(output, "outcome", dict)
    ending = "[timed out]"
    if outcome.get("type") != "timeout":
        ending = f"[exit code {required(outcome, 'exit_code', int)}]"
    streams = [optional(output, "stdout", ""), optional(output, "stderr", "")]
    return "\n".join([*(text.removesuffix("\n") for text in streams if text), ending])
