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
    """The model's own Jinja template, in transformers' sandbox.

    It gives the text of `apply_chat_template`, which spends half of its time on copying and converting inputs that are
    plain JSON here. This uses two private functions of transformers, so pyproject.toml bounds its version.
    """

    name = "template"

    def __init__(self, tokenizer: Any) -> None:
        require(tokenizer.chat_template, f"model={tokenizer.name_or_path} has no chat template; use an instruct model")
        from transformers.utils import chat_template_utils

        self._tokenizer = tokenizer
        self._compile = chat_template_utils._compile_jinja_template
        self._with_reasoning_aliases = chat_template_utils._alias_reasoning_fields
        self._special_tokens = dict(tokenizer.special_tokens_map)

    def __call__(
        self, turns: list[Turn], schemas: Schemas = None, thinking: bool | None = None, generation: bool = True
    ) -> str:
        # DeepSeek's and Kimi's templates call the switch `thinking`.
        switch = {} if thinking is None else {"enable_thinking": thinking, "thinking": thinking}
        try:
            if not turns:
                raise ValueError("there are none")
            template = self._compile(self._tokenizer.get_chat_template(None, schemas))
            if type(template.globals) is not dict:
                template.globals = dict(template.globals)  # Jinja copies them for each text, which a ChainMap slows.
            return template.render(
                messages=self._with_reasoning_aliases(turns),
                tools=schemas,
                documents=None,
                add_generation_prompt=generation,
                **self._special_tokens,
                **switch,
            )
        except Exception as error:  # A template is a program, and fails in any way on a schema that it did not expect.
            raise ApiError("invalid", f"the model's chat template refuses these messages: {error}") from None
