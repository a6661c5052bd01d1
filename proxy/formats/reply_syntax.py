"""How a model spells the parts of a reply, as data from which a grammar can be built."""

from dataclasses import dataclass
from typing import Literal

Spelling = tuple[str | int, ...]
"""Plain text and the ids of control tokens, in order."""


@dataclass(frozen=True)
class CallSyntax:
    """A reply's calls are `first NAME middle ARGUMENTS close`, then `further NAME middle ARGUMENTS close`, and `end`.

    Qwen3's `first` is `(<tool_call>, '\\n{"name": "')`, and its `middle` is `('", "arguments": ',)`.
    """

    first: Spelling
    middle: Spelling
    close: Spelling
    further: Spelling | None
    """`None` if a reply holds at most one call."""
    end: Spelling
    """What follows the last call, up to and including the stop token."""
    triggers: tuple[str | int, ...]
    """The control tokens and texts with which a call can begin. A reply with none of them has no call."""
    arguments: Literal["json", "tagged"] = "json"
    """One JSON object, or `key_open KEY key_close VALUE value_close` for each, with strings bare and all else JSON."""
    key_open: Spelling = ()
    key_close: Spelling = ()
    value_close: Spelling = ()


@dataclass(frozen=True)
class ReplySyntax:
    """A reply is `[thinking_open THOUGHT thinking_close]`, then `answer_open TEXT answer_end` or calls."""

    thinking: Literal["open", "optional", "none"]
    """`open`: the prompt ends inside the thinking. `optional`: the model may open it. `none`: the answer comes next."""
    thinking_open: Spelling
    thinking_close: Spelling
    answer_open: Spelling
    answer_end: Spelling
    """The stop token that ends an answer."""
    calls: CallSyntax | None
    """`None` if only the `renderers` package knows how this model writes a call."""
