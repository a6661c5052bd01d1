"""Requests to the writing model, within the token budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from clawtree.core.chat.client import ChatClient, Endpoint
from clawtree.core.chat.rate_limiter import RateLimiter
from clawtree.core.errors import InputError
from clawtree.proxy.settings import SamplingSettings
from clawtree.synth.budget import TokenBudget

REPLY_TIMEOUT_S = 1800
BYTES_PER_TOKEN = 3
Chat = Sequence[dict[str, str]]


@dataclass(frozen=True)
class ModelReply:
    """One answer of the writing model, as the journal stores it. `cut` says that it reached the token limit."""

    text: str
    cut: bool
    prompt_tokens: int
    reply_tokens: int


class WriterModel(Protocol):
    """The model that writes and reviews the tasks."""

    name: str

    async def ask(self, messages: Chat, *, greedy: bool) -> ModelReply:
        """Ask for a reply. Raises `Refused` for this text, `Fault` when the server fails, and `BudgetSpent`."""


class ModelClient:
    """The `WriterModel` behind an endpoint, under the run's rate limit and token budget."""

    def __init__(
        self, endpoint: Endpoint, name: str, sampling: SamplingSettings, rate_limiter: RateLimiter, budget: TokenBudget
    ) -> None:
        if sampling.max_tokens is None:
            raise InputError("the token budget needs a limit on replies; give sampling.max_tokens a number")
        self.name = name
        self.max_tokens = sampling.max_tokens
        self._client = ChatClient(endpoint, "endpoint", REPLY_TIMEOUT_S, rate_limiter=rate_limiter)
        self._temperature = sampling.temperature
        self._budget = budget

    async def ask(self, messages: Chat, *, greedy: bool) -> ModelReply:
        temperature = 0 if greedy else self._temperature
        body = {"model": self.name, "messages": messages, "max_tokens": self.max_tokens, "temperature": temperature}
        estimate = sum(_tokens_in(message["content"]) for message in messages)
        async with self._budget.reserving(estimate + self.max_tokens):
            completion = await self._client.complete(body)
            choice = completion.choices[0]
            prompt_tokens = completion.prompt_tokens or estimate
            reply_tokens = completion.reply_tokens or _tokens_in(choice.text)
            self._budget.spent += prompt_tokens + reply_tokens
            return ModelReply(choice.text, choice.cut, prompt_tokens, reply_tokens)


def _tokens_in(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / BYTES_PER_TOKEN)
