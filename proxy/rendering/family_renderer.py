"""Choosing a model's renderer, and rendering by the `renderers` package where the chat template does not serve."""

import copy
import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from clawtree.core.errors import InputError
from clawtree.core.records.image_layout import ImageLayout, image_layout
from clawtree.core.records.messages import Message, Tool, ToolCall
from clawtree.core.records.tokens import ints
from clawtree.core.storage.disk import read_model_json
from clawtree.proxy.arguments import as_call, read_object, write_object
from clawtree.proxy.chat import ApiError
from clawtree.proxy.formats.base import Position, ReplyFormat, Turn, answer_spans
from clawtree.proxy.formats.reply_syntax import CallSyntax
from clawtree.proxy.rendering.control_tokens import ControlTokens, unescape
from clawtree.proxy.rendering.renderer import Renderer
from clawtree.proxy.rendering.templates import Schemas

# The package knows models by their hub names alone. A folder, or a fine-tune, is known by its architecture.
_BY_MODEL_TYPE = {
    "kimi_k2": "kimi-k2",
    "kimi_k25": "kimi-k2.5",
    "minimax_m2": "minimax-m2",
}
PUBLISHERS = frozenset(
    "MiniMaxAI PrimeIntellect Qwen THUDM deepseek-ai google meta-llama moonshotai nvidia openai poolside tencent "  # noqa: SIM905
    "thinkingmachines zai-org".split()
)
"""The owners of the hub names that the package knows. It is slow to import, so it is not asked about others."""
_NOT_AS_TEMPLATE = ("-2507", "deepseek-ai/DeepSeek-V3", "deepseek-ai/DeepSeek-R1")
"""Parts of the hub names for which the package's family writes other prompts or replies than the model's template."""
_READ_FROM_TEMPLATE = ("qwen", "prime-qwen", "glm", "gemma", "gpt-oss", "llama", "nemotron", "laguna")
"""The starts of the names of those families whose templates write calls in a known format."""
_PROBE = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello."}]
PROBE_TOOL = Tool("probe", "Probes.", {"type": "object", "properties": {"key": {"type": "string"}}})

log = logging.getLogger(__name__)


class _WithoutOffsets:
    """The tokenizer as the package gets it. It remembers a preamble, and spares the package attributing tokens."""

    def __init__(self, tokenizer: Any, control: ControlTokens) -> None:
        self._tokenizer = tokenizer
        self._control = control

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._tokenizer, name)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return self._tokenizer.encode(text) if add_special_tokens else self._control.encode_escaped(text).tolist()


class _FamilyTemplate:
    """A family of the package, in the place of a chat template."""

    def __init__(self, tokenizer: Any, control: ControlTokens, family: str, options: dict[str, Any]) -> None:
        import renderers

        self.name = family
        self._control = control
        config: Any = renderers.config_from_name(family)
        config = config.model_copy(update={"thinking_retention": "all", **options})
        switches = {"enable_thinking", "thinking"} & type(config).model_fields.keys()
        configs: dict[bool | None, Any] = {None: config}
        for thinking in (True, False):
            configs[thinking] = config.model_copy(update=dict.fromkeys(switches, thinking))
        self.families: dict[bool | None, Any] = {
            thinking: renderers.create_renderer(_WithoutOffsets(tokenizer, control), each)
            for thinking, each in configs.items()
        }

    def __call__(
        self, turns: list[Turn], schemas: Schemas = None, thinking: bool | None = None, generation: bool = True
    ) -> str:
        """Render to text, so that what was escaped is tokenised as text. The package would not keep it so."""
        schemas = copy.deepcopy(schemas)  # Requests share them, and a family is free to change them.
        try:
            tokens = self.families[thinking].render_ids(turns, tools=schemas, add_generation_prompt=generation)
        except Exception as error:  # Each family fails in its own way on a schema that it did not expect.
            raise ApiError("invalid", f"the model's renderer refuses these messages: {error}") from None
        return self._control.decode(ints(tokens))


class _FamilyFormat(ReplyFormat):
    """A format of calls that only the package reads."""

    def __init__(self, template: _FamilyTemplate, control: ControlTokens) -> None:
        self.name = template.name
        self._family = template.families[False]
        self._control = control
        self._prompt = self._family.render_ids([{"role": "user", "content": "?"}], add_generation_prompt=True)

    def read(
        self, text: str, tools: Sequence[Tool], position: Position = "free", allowed: Collection[str] | None = None
    ) -> Message:
        """Parse a reply. The whole answer stays text if any of its calls is malformed or not allowed."""
        plain = super().read(text, [], position)
        answer = "".join(text[start:end] for start, end in answer_spans(text, self.thoughts(text, position)))
        opened = self._control.decode(ints(self._prompt)).rstrip().endswith(self.thinking_open)
        if opened:
            answer = self.thinking_close + answer
        tokens = self._control.encode_escaped(answer).tolist()
        try:
            schemas = [tool.as_function() for tool in tools] or None
            parsed = self._family.parse_response(tokens, tools=schemas, prompt_ids=self._prompt)
            calls = [_read_call(found) for found in parsed.tool_calls]
        except Exception:  # The package's parsers trust both the reply and the schemas.
            return plain
        usable = [call for call in calls if call and tools and (allowed is None or call.name in allowed)]
        if len(usable) < len(calls) or (position == "answer" and not calls):  # The package strips a continuation.
            return plain
        reasoning = plain.reasoning or unescape(parsed.reasoning_content or "")
        return Message("assistant", unescape(parsed.content), reasoning, usable)


def _read_call(found: Any) -> ToolCall | None:
    """Convert a call that the package parsed.

    A value of the wrong type still makes a call, and the harness reports it.
    """
    written = read_object(unescape(write_object({"name": found.name, "arguments": found.arguments})))
    call = as_call(written or {}) if found.status in ("ok", "invalid_json") else None
    return ToolCall("", call[0], write_object(call[1])) if call else None


class FamilyRenderer(Renderer):
    """Renders by a family of the package. Replies in a known format are still parsed by that format."""

    def __init__(
        self,
        tokenizer: Any,
        family: str,
        stop_tokens: Sequence[int] = (),
        layout: ImageLayout | None = None,
        **options: Any,
    ) -> None:
        control = ControlTokens(tokenizer.backend_tokenizer)
        template = _FamilyTemplate(tokenizer, control, family, options)
        stop_tokens = [*stop_tokens, *template.families[None].get_stop_token_ids()]
        super().__init__(tokenizer, stop_tokens, control, layout, template, _FamilyFormat(template, control))

    def _find_call_syntax(self) -> CallSyntax | None:
        return None if isinstance(self.format, _FamilyFormat) else super()._find_call_syntax()


def _family_of(model: str) -> str | None:
    """Return the package's family for a hub name, unless that family is known to differ from the model's template."""
    if model.partition("/")[0] not in PUBLISHERS or any(part in model for part in _NOT_AS_TEMPLATE):
        return None
    from renderers.base import MODEL_RENDERER_MAP

    return MODEL_RENDERER_MAP.get(model)


def needed_family(model: str) -> str | None:
    """Return the family that a checkpoint of this hub name must be told, since its template may not serve alone."""
    family = _family_of(model)
    return None if not family or family.startswith(_READ_FROM_TEMPLATE) else family


def load_renderer(folder: Path, model: str, choice: str = "auto") -> Renderer:
    """Load the renderer of the model in `folder`, whose hub name or path is `model`.

    `choice` is `auto`, `template` or a family. `auto` takes a family only where the template's calls are unknown.
    """
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.name_or_path = model
    layout = image_layout(folder)
    if layout or not tokenizer.chat_template:  # The processor's template may take content only as a list of parts.
        beside = read_model_json(folder / "chat_template.json")
        tokenizer.chat_template = beside.get("chat_template", tokenizer.chat_template)
    ends = read_model_json(folder / "generation_config.json").get("eos_token_id") or []
    ends = ends if isinstance(ends, list) else [ends]
    if choice not in ("auto", "template"):
        return _named_family(tokenizer, choice, ends, layout)

    kind = read_model_json(folder / "config.json").get("model_type", "").removesuffix("_text")
    plain = Renderer(tokenizer, ends, layout=layout)
    wants_family = choice == "auto" and not plain.native_tools
    if wants_family and (family := _family_of(model) or _BY_MODEL_TYPE.get(kind)):
        with suppress(InputError, ApiError):
            candidate = _named_family(tokenizer, family, ends, layout)
            if _may_replace(candidate, plain):
                log.debug("Rendering %s by the %s family, since its template's calls are unknown", model, family)
                return candidate
    log.debug("Rendering %s by its chat template, with tool calls in the %s format", model, plain.format.name)
    return plain


def _may_replace(family: Renderer, plain: Renderer) -> bool:
    """Return whether a family opens a reply as the template does, or the template knows neither tools nor thinking."""
    own, template = (each.template(_PROBE, [PROBE_TOOL.as_function()]) for each in (family, plain))
    if PROBE_TOOL.description not in template and not plain.thinking.possible:
        return True
    return own.rpartition("Hello.")[2] == template.rpartition("Hello.")[2]


def _named_family(tokenizer: Any, family: str, ends: Sequence[int], layout: ImageLayout | None) -> FamilyRenderer:
    try:
        return FamilyRenderer(tokenizer, family, ends, layout)
    except Exception as error:  # Each family fails in its own way on a tokenizer that lacks its tokens.
        raise InputError(
            f"proxy.renderer={family} does not fit {tokenizer.name_or_path} ({error}); try `template`"
        ) from None
