"""A model call, written as a Chat Completions request to an endpoint."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from clawtree.core.chat.completion import Json
from clawtree.core.records.messages import Message, Tool
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.dialects.openai.chat import encode_message
from clawtree.proxy.settings import SamplingSettings

CONTINUATION = {"continue_final_message": True, "add_generation_prompt": False}
"""How vLLM and SGLang are asked to continue a prefill."""


def encode_messages(messages: Sequence[Message]) -> list[Json]:
    """Encode the messages. Many servers take system messages only at the start, so later ones become the user's."""
    leading = list(takewhile(lambda message: message.role == "system", messages))
    later = [replace(each, role="user") if each.role == "system" else each for each in messages[len(leading) :]]
    return [encode_message(message) for message in [*leading, *later]]


def encode_request(request: ChatRequest, messages: list[Json], sampling: SamplingSettings) -> Json:
    """Write all but the model's name. `messages` are the request's, encoded."""
    body: Json = {"messages": messages, "temperature": sampling.temperature_or(request.temperature)}
    if limits := [limit for limit in (sampling.max_tokens, request.max_tokens) if limit]:
        body["max_tokens"] = min(limits)
    if request.stop:
        body["stop"] = request.stop
    if request.schema is not None:
        body["response_format"] = _response_format(request.schema)
    if request.prefill:
        body |= {"messages": [*messages, {"role": "assistant", "content": request.prefill}], **CONTINUATION}
    if request.top_logprobs is not None:
        body["logprobs"] = True
    if request.top_logprobs:
        body["top_logprobs"] = request.top_logprobs
    if request.n > 1:
        body["n"] = request.n
    thinking = request.thinking
    if sampling.thinking != "auto":
        thinking = sampling.thinking == "on"
    if thinking is not None:
        body |= _thinking_switch(thinking)
    return body | _tool_fields(request)


def _tool_fields(request: ChatRequest) -> Json:
    """Write the tools and the choice among them. Few servers know `allowed_tools`, so the others are not offered."""
    allowed = request.allowed_tools
    tools = [tool for tool in request.tools if allowed is None or tool.name in allowed]
    if not tools:
        return {}
    fields: Json = {"tools": [_function(tool, tool.name in request.strict_tools) for tool in tools]}
    if request.tool_choice == "required" and allowed and len(tools) == 1:
        fields["tool_choice"] = {"type": "function", "function": {"name": tools[0].name}}
    elif request.tool_choice != "auto":
        fields["tool_choice"] = request.tool_choice
    if not request.parallel_tool_calls:
        fields["parallel_tool_calls"] = False
    return fields


def _function(tool: Tool, strict: bool) -> Json:
    written = tool.as_function()
    if strict and _is_closed(tool.parameters):
        return written | {"function": written["function"] | {"strict": True}}
    return written


def _thinking_switch(on: bool) -> Json:
    """Write the switch in every provider's spelling. The client leaves out those that a server refuses."""
    return {
        "reasoning_effort": "medium" if on else "none",  # OpenAI, Gemini, Ollama
        "chat_template_kwargs": {"enable_thinking": on, "thinking": on},  # vLLM, SGLang, llama.cpp
        "enable_thinking": on,  # DashScope
        "thinking": {"type": "enabled" if on else "disabled"},  # DeepSeek, GLM, Kimi
    }


def _response_format(schema: Json) -> Json:
    if schema == {"type": "object"}:
        return {"type": "json_object"}
    strict = schema.get("type") == "object" and _is_closed(schema)
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": strict}}


def _is_closed(part: Any) -> bool:
    """Return whether each object of a schema requires all its properties and allows no others, as `strict` demands."""
    if isinstance(part, list):
        return all(map(_is_closed, part))
    if not isinstance(part, dict):
        return True
    if part.get("type") == "object":
        properties = part.get("properties")
        required = part.get("required")
        if not (isinstance(properties, dict) and isinstance(required, list)):
            return False
        if part.get("additionalProperties") is not False or not all(name in required for name in properties):
            return False
    return all(map(_is_closed, part.values()))
