"""The contract between the proxy and an engine: tokens in, tokens out."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from clawtree.core.records.rollout import Media
from clawtree.core.records.routed_experts import NO_EXPERTS, RoutedExperts
from clawtree.core.records.token_masks import TokenMasks
from clawtree.core.records.tokens import Floats, Ints, floats, ints

MAX_TOP_LOGPROBS = 20


@dataclass(frozen=True)
class SampleRequest:
    """A prompt as token ids, and how its reply is to be sampled."""

    prompt: Ints
    max_tokens: int
    temperature: float
    stop_tokens: frozenset[int] = frozenset()
    seed: int = 0
    experts_from: int | None = None
    """The token of the prompt from which a mixture of experts is to report its routed experts."""
    conversation: int = 0
    """A number that is the same for requests that are likely to share a long prefix."""
    media: list[Media] = field(default_factory=list)
    images: dict[str, bytes] = field(default_factory=dict)
    """The file of each of `media`, by its hash."""
    grammar: str | None = None
    """A grammar in llguidance's Lark syntax that the reply must follow, up to and including its stop token."""
    top_logprobs: int = 0
    """The number of likeliest tokens to report at each place of the reply."""
    top_p: float = 1.0
    """Nucleus sampling. Only grounding sets it: the learner could not recompute such log-probabilities."""
    top_k: int = 0
    """Sample from only this many of the likeliest tokens, or from all if it is 0. Only grounding sets it."""


@dataclass(frozen=True)
class Sample:
    """A sampled reply, with each token's log-probability under the distribution that it was drawn from."""

    tokens: Ints
    """The reply, which ends with the stop token if one was sampled."""
    logprobs: Floats
    versions: Ints
    """The policy version that sampled each token."""
    finish: Literal["stop", "length"]
    cached_tokens: int = 0
    """How much of the prompt came from the prefix cache."""
    experts: RoutedExperts = NO_EXPERTS
    """One entry per token, from `experts_from` up to the one before the last."""
    masks: TokenMasks | None = None
    """The masks that the request's grammar gave. `logprobs` are those under the masks."""
    top_logprobs: list[list[tuple[int, float]]] = field(default_factory=list)
    """The likeliest tokens at each place, with their log-probabilities, in falling order."""
    grammar_error: str = ""
    """Why the grammar could not be followed. The request is to blame, and there are no tokens."""

    @classmethod
    def refusal(cls, grammar_error: str) -> "Sample":
        """Return the answer to a request whose grammar could not be followed."""
        return cls(ints(), floats(), ints(), "length", grammar_error=grammar_error)


class Sampler(Protocol):
    """Anything that samples replies: an engine, a pool of engines, or the connection to one."""

    async def sample(self, request: SampleRequest) -> Sample: ...
