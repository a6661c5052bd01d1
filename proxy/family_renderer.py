"""Finding a model's family in the `renderers` package, and rendering and parsing by it."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson
import renderers
from renderers.base import MODEL_RENDERER_MAP

from clawtree.core.disk import read_model_json
from clawtree.core.errors import InputError
from clawtree.core.messages import Message, Tool, ToolCall
from clawtree.core.tokens import Ints, ints
from clawtree.core.vision import ImageLayout, image_layout
from clawtree.proxy.arguments import read_call
from clawtree.proxy.chat import ApiError
from clawtree.proxy.control_tokens import ControlTokens
from clawtree.proxy.renderer import Renderer

# The package knows models by their hub names alone. A folder, or a fine-tune, is known by its architecture.
_BY_MODEL_TYPE = {
    "qwen3": ["qwen3"],
    "qwen3_vl": ["qwen3-vl"],
    "qwen3_5": ["qwen3.5", "qwen3.6", "qwen3.8"],
    "llama": ["llama-3"],
    "glm4": ["glm-4.5"],
    "glm_dsa": ["glm-5", "glm-5.1", "glm-5.3"],
    "deepseek_v3": ["deepseek-v3", "deepseek-r1"],
    "kimi_k2": ["kimi-k2"],
    "minimax_m2": ["minimax-m2"],
    "gemma4": ["gemma4"],
    "gpt_oss": ["gpt-oss"],
}
_TAGGED_VALUE = re.compile(
    r"<parameter=([^>]+)>\n?(.*?)\n?</parameter>|<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>", re.DOTALL
)
_PROBE = [Message("system", "Be brief."), Message("user", "Hello.")]
PROBE_TOOL = Tool("probe", "Probes.", {"type": "object", "properties": {"key": {"type": "string"}}})


class _WithoutOffsets:
    """The tokenizer as the package gets it. It remembers a preamble, and spares the package attributing tokens."""

    def __init__(self, tokenizer: Any, control: ControlTokens) -> None:
        self._tokenizer, self._control = tokenizer, control

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._tokenizer, name)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return self._tokenizer.encode(text) if add_special_tokens else self._control.encode_escaped(text).tolist()


class FamilyRenderer(Renderer):
    def __init__(
        self,
        tokenizer: Any,
        family: str,
        stop_tokens: Sequence[int] = (),
        layout: ImageLayout | None = None,
        **options: Any,
    ) -> None:
        config: Any = renderers.config_from_name(family)
        config = config.model_copy(update={"thinking_retention": "all", **options})
        control = ControlTokens(tokenizer.backend_tokenizer)
        self._family: Any = renderers.create_renderer(_WithoutOffsets(tokenizer, control), config)
        super().__init__(tokenizer, [*stop_tokens, *self._family.get_stop_token_ids()], control, layout)
        self._stand_in = self._family.render_ids([{"role": "user", "content": "?"}], add_generation_prompt=True)

    def bridge(self, reply: Ints, echo: Message, messages: Sequence[Message]) -> Ints:
        """The package declines after unclosed thinking, or across an assistant message. The general way then serves."""
        before = [*self._stand_in, *reply]
        turns = self._turns([echo, *messages])[1:]
        bridged = self._family.bridge_to_next_turn(self._stand_in, reply.tolist(), turns)
        if bridged is None or bridged.token_ids[: len(before)] != before:
            return super().bridge(reply, echo, messages)
        return self._control.encode(self._control.decode(ints(bridged.token_ids[len(before) :])))

    def parse(self, text: str, ending: Ints, tools: Sequence[Tool]) -> Message:
        tokens = (self._control.encode(text) + ending).tolist()
        try:
            parsed = self._family.parse_response(tokens, tools=self._schemas(tools), prompt_ids=self._stand_in)
        except (RecursionError, ValueError):
            return Message("assistant", text)
        silent = not parsed.content and not parsed.tool_calls
        if silent and "<tool_call>" in (parsed.reasoning_content or "") and "</think>" in text:
            # The agent would stop, having said nothing. With the thinking left open, the call itself closes it.
            return self.parse(text.replace("</think>", ""), ending, tools)
        message, texts = Message("assistant", reasoning=parsed.reasoning_content or ""), [parsed.content]
        for found in parsed.tool_calls:
            written = self.decode(ints(tokens[slice(*found.token_span)])) if found.token_span else found.raw
            if tools and (call := _read_call(found, written, tools)):
                message.tool_calls.append(call)
            else:  # As text, which every harness survives.
                texts.append(written)
        message.content = "\n".join(filter(None, texts))
        return message

    def _template_speaks_our_tools(self) -> bool:
        return True

    def _apply(self, turns: list[dict[str, Any]], schemas: list[dict[str, Any]] | None) -> str:
        """As text, so that what was escaped is tokenised as text. The package would make control tokens of it."""
        try:
            return self._control.decode(ints(self._family.render_ids(turns, tools=schemas, add_generation_prompt=True)))
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise ApiError("invalid", f"the model's renderer refuses these messages: {error}") from None

    def agrees_with_template(self) -> bool:
        own, template = self._probes()
        return own == template

    def opens_replies_as_template(self) -> bool:
        """Whether the two agree on the generation prompt, which follows the last message."""
        own, template = (prompt.rpartition(_PROBE[-1].content)[2] for prompt in self._probes())
        return own == template

    def _probes(self) -> tuple[str, str]:
        turns = self._turns(_PROBE)
        schemas = self._schemas([PROBE_TOOL])
        return self._apply(turns, schemas), super()._apply(turns, schemas)


def _read_call(found: Any, written: str, tools: Sequence[Tool]) -> ToolCall | None:
    """A value of the wrong type still makes a call: the harness then says what was wrong, and goes on."""
    if found.status not in ("ok", "invalid_json"):
        return None
    if not (call := read_call(json.dumps({"name": found.name, "arguments": found.arguments}))):
        return None
    name, arguments = call
    # In formats with tagged values, the package strips white space, which a file's text cannot lose.
    properties = next((tool.parameters.get("properties") for tool in tools if tool.name == name), None)
    for match in _TAGGED_VALUE.finditer(written) if not found.raw.startswith("{") else ():
        key, value = (match[1], match[2]) if match[1] else (match[3], match[4])
        schema = properties.get(key) if isinstance(properties, dict) else None
        if arguments.get(key) is not None and (isinstance(arguments[key], str) or _allows_string(schema)):
            arguments[key] = value
    return ToolCall("", name, orjson.dumps(arguments).decode())


def _allows_string(schema: Any) -> bool:
    """And nothing else but null."""
    kinds = schema.get("type") if isinstance(schema, dict) else None
    return kinds in ("string", ["string"], ["string", "null"], ["null", "string"])


def load_renderer(folder: Path, model: str, choice: str = "auto") -> Renderer:
    """`choice` is `auto`, `template` or a family. In `auto`, a family is checked against the chat template."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.name_or_path, layout = model, image_layout(folder)
    if layout or not tokenizer.chat_template:  # The processor's template may take content only as a list of parts.
        beside = read_model_json(folder / "chat_template.json")
        tokenizer.chat_template = beside.get("chat_template", tokenizer.chat_template)
    ends = read_model_json(folder / "generation_config.json").get("eos_token_id") or []
    ends = ends if isinstance(ends, list) else [ends]
    if choice == "template":
        return Renderer(tokenizer, ends, layout=layout)
    if choice != "auto":
        return _named_family(tokenizer, choice, ends, layout)

    kind = read_model_json(folder / "config.json").get("model_type", "").replace("_moe", "").removesuffix("_text")
    by_name = MODEL_RENDERER_MAP.get(model)
    for family in [by_name] if by_name else _BY_MODEL_TYPE.get(kind, []):
        for options in ({}, {"enable_thinking": True}, {"enable_thinking": False}):
            try:
                candidate = FamilyRenderer(tokenizer, family, ends, layout, **options)
                if candidate.agrees_with_template():
                    return candidate
            except Exception:  # Each family fails in its own way on a tokenizer that lacks its tokens.
                break
    plain = Renderer(tokenizer, ends, layout=layout)
    if by_name and not plain.native_tools:
        # Only the family reads this model's tool calls, so it may differ in the preamble: Llama's template dates it.
        candidate = _named_family(tokenizer, by_name, ends, layout)
        with suppress(ApiError):
            if candidate.opens_replies_as_template():
                return candidate
    return plain


def _named_family(tokenizer: Any, family: str, ends: Sequence[int], layout: ImageLayout | None) -> FamilyRenderer:
    try:
        return FamilyRenderer(tokenizer, family, ends, layout)
    except (AssertionError, ValueError) as error:
        raise InputError(
            f"proxy.renderer={family} does not fit {tokenizer.name_or_path} ({error}); try `template`"
        ) from None
