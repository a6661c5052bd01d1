"""Turns to text: the model's own chat template."""

from typing import Any, Protocol

from clawtree.core.errors import require
from clawtree.proxy.chat import ApiError
from clawtree.proxy.formats.base import Turn

Schemas = list[dict[str, Any]] | None


class Template(Protocol):
    """A function from turns to the prompt's text."""

    name: str

    def __call__(
        self, turns: list[Turn], schemas: Schemas = None, thinking: bool | None = None, generation: bool = True
    ) -> str:
        """Render turns, with the opening of a reply if `generation`. A `thinking` of `None` keeps the default."""


class ChatTemplate:
    """The model's own Jinja template, applied by transformers."""

    name = "template"

    def __init__(self, tokenizer: Any) -> None:
        require(tokenizer.chat_template, f"model={tokenizer.name_or_path} has no chat template; use an instruct model")
        self._tokenizer = tokenizer

    def __call__(
        self, turns: list[Turn], schemas: Schemas = None, thinking: bool | None = None, generation: bool = True
    ) -> str:
        # DeepSeek's and Kimi's templates call the switch `thinking`.
        switch = {} if thinking is None else {"enable_thinking": thinking, "thinking": thinking}
        try:
            return self._tokenizer.apply_chat_template(
                turns, tools=schemas, add_generation_prompt=generation, tokenize=False, **switch
            )
        except Exception as error:  # A template is a program, and fails in any way on a schema that it did not expect.
            raise ApiError("invalid", f"the model's chat template refuses these messages: {error}") from None
