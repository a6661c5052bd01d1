"""The contract between the proxy and an engine: tokens in, tokens out."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from clawtree.core.records import Media
from clawtree.core.routed_experts import NO_EXPERTS, RoutedExperts
from clawtree.core.tokens import Floats, Ints


@dataclass(frozen=True)
class SampleRequest:
    prompt: Ints
    max_tokens: int
    temperature: float
    stop_tokens: frozenset[int] = frozenset()
    seed: int = 0
    experts_from: int | None = None
    """Asks a mixture of experts for its choices, from this token of the prompt on."""
    conversation: int = 0
    """The same for requests that are likely to share a long prefix."""
    media: list[Media] = field(default_factory=list)
    images: dict[str, bytes] = field(default_factory=dict)
    """The file of each of `media`, by its hash."""


@dataclass(frozen=True)
class Sample:
    tokens: Ints
    """They end with the stop token, if one was sampled."""
    logprobs: Floats
    versions: Ints
    finish: Literal["stop", "length"]
    cached_tokens: int = 0
    """How much of the prompt came from the prefix cache."""
    experts: RoutedExperts = NO_EXPERTS
    """One entry per token, from `experts_from` up to the one before the last."""


class Sampler(Protocol):
    async def sample(self, request: SampleRequest) -> Sample: ...
