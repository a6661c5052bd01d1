"""Requests to the writing model's OpenAI-compatible server, within its rate limits and the token budget."""

import asyncio
import json
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from clawtree.core.chat_api import TOO_LARGE, Refused, message_text, post_chat, reply_without_key
from clawtree.core.errors import Fault
from clawtree.proxy.endpoint_backend import Endpoint
from clawtree.proxy.settings import SamplingSettings
from clawtree.synth.limits import Budget, Pace

RETRY_WAITS_S = (1.0, 4.0, 15.0, 60.0)
BUSY_WAITS_S = (1.0, 2.0, 4.0, 8.0, 15.0, 30.0, *[60.0] * 14)
"""After a 429 that advises no wait."""
LONGEST_WAIT_S = 3600
REPLY_TIMEOUT_S = 1800
LEAST_REPLY_TOKENS = 1024
BYTES_PER_TOKEN = 3
Chat = Sequence[dict[str, str]]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reply:
    text: str
    cut: bool
    prompt_tokens: int
    reply_tokens: int


class Model(Protocol):
    name: str

    async def ask(self, messages: Chat, *, greedy: bool) -> Reply:
        """Raises `Refused` for this text, `Fault` when the server fails, and `BudgetSpent`."""


class ModelClient:
    def __init__(self, endpoint: Endpoint, name: str, sampling: SamplingSettings, pace: Pace, budget: Budget) -> None:
        self.name = name
        self._endpoint = endpoint
        self._sampling = sampling
        self._pace = pace
        self._budget = budget
        self._limit_field = "max_tokens"
        self._takes_temperature = True
        self._answers = 0

    async def ask(self, messages: Chat, *, greedy: bool) -> Reply:
        estimate = sum(_tokens_in(message["content"]) for message in messages)
        async with self._budget.holding(estimate + self._sampling.max_tokens):
            choice, usage = await self._complete(messages, 0 if greedy else self._sampling.temperature)
            text = reply_without_key(message_text(choice["message"]), self._endpoint.key)
            prompt_tokens = _count(usage, "prompt_tokens") or estimate
            # Some servers count reasoning in the total alone.
            reply_tokens = max(_count(usage, "completion_tokens"), _count(usage, "total_tokens") - prompt_tokens)
            counts = prompt_tokens, reply_tokens or _tokens_in(text)
            self._budget.spent += sum(counts)
            return Reply(text, choice.get("finish_reason") == "length", *counts)

    async def _complete(self, messages: Chat, temperature: float) -> tuple[dict[str, Any], Any]:
        waits, busy_waits, limit = list(RETRY_WAITS_S), list(BUSY_WAITS_S), self._sampling.max_tokens
        answers = self._answers
        while True:
            body = {"model": self.name, "messages": messages, self._limit_field: limit}
            body |= {"temperature": temperature} if self._takes_temperature else {}
            await self._pace.turn()
            async with self._endpoint.client(REPLY_TIMEOUT_S) as session:
                response = await post_chat(session, self._endpoint.url, body)
            if answers != self._answers:  # A server that answers others is only busy, however long that lasts.
                answers, busy_waits = self._answers, list(BUSY_WAITS_S)
            if response.choice:
                self._answers += 1
                return response.choice, json.loads(response.text).get("usage")
            status, text, advised_s = response.status, response.text, response.advised_s
            failure = response.failure(self._endpoint.key)
            if status == 429 and busy_waits and advised_s <= LONGEST_WAIT_S and "insufficient_quota" not in text:
                unadvised_s = busy_waits.pop(0)
                self._pause(advised_s or unadvised_s)
            elif status in (400, 413, 422) and (status == 413 or TOO_LARGE.search(text)):
                if (limit := limit // 2) < LEAST_REPLY_TOKENS:  # Servers count the reply's limit into the context.
                    raise Refused(failure)
            elif status == 400 and "max_tokens" in body and "max_completion_tokens" in text:
                self._limit_field = "max_completion_tokens"
            elif status == 400 and "temperature" in body and "temperature" in text:
                self._takes_temperature = False
            elif status == 400 and "content_filter" in text:
                raise Refused(failure)
            elif waits and response.may_pass and status != 429:
                await asyncio.sleep(max(waits.pop(0), min(advised_s, LONGEST_WAIT_S)))
            else:
                raise Fault("endpoint", failure)

    def _pause(self, seconds: float) -> None:
        if seconds > 60:
            log.info("The endpoint asks for a pause of %.0f s", seconds)
        self._pace.pause(seconds)


def _count(usage: Any, key: str) -> int:
    count = usage.get(key) if isinstance(usage, dict) else None
    return count if isinstance(count, int) and count > 0 else 0


def _tokens_in(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / BYTES_PER_TOKEN)
