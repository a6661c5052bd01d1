"""Requests to the writing model's OpenAI-compatible server, within its rate limits and the token budget."""

import asyncio
import json
import logging
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Protocol

import aiohttp

from clawtree.bench.scoring.judge_client import TOO_LARGE, Refused, first_choice, message_text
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
_FAILED = ("error", "abort")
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
            text = self._redact(message_text(choice["message"]))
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
            status, text, advised_s = await self._post(body)
            if answers != self._answers:  # A server that answers others is only busy, however long that lasts.
                answers, busy_waits = self._answers, list(BUSY_WAITS_S)
            if status == 200 and (choice := first_choice(text)) and choice.get("finish_reason") not in _FAILED:
                self._answers += 1
                return choice, json.loads(text).get("usage")
            failure = f"{f'it answered {status}: ' if status else ''}{self._redact(text)[:300]}"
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
            elif waits and (status in (0, 200, 408) or status >= 500):
                await asyncio.sleep(max(waits.pop(0), min(advised_s, LONGEST_WAIT_S)))
            else:
                raise Fault("endpoint", failure)

    async def _post(self, body: dict[str, Any]) -> tuple[int, str, float]:
        """The status (0 without one), the text, and the wait that the server asks for."""
        await self._pace.turn()
        url = f"{self._endpoint.url}/chat/completions"
        try:
            async with self._endpoint.client(REPLY_TIMEOUT_S) as session, session.post(url, json=body) as response:
                return response.status, (await response.read()).decode(errors="replace"), _advice(response.headers)
        except TimeoutError:
            return 0, f"it did not answer within {REPLY_TIMEOUT_S} s", 0
        except aiohttp.ClientError as error:
            return 0, f"it could not be reached: {error}", 0

    def _pause(self, seconds: float) -> None:
        if seconds > 60:
            log.info("The endpoint asks for a pause of %.0f s", seconds)
        self._pace.pause(seconds)

    def _redact(self, text: str) -> str:
        """A short key, as local servers take, is no secret, and would match ordinary text."""
        return text.replace(self._endpoint.key, "***") if len(self._endpoint.key) >= 12 else text


def _advice(headers: Mapping[str, str]) -> float:
    """Retry-After gives seconds or a date."""
    value, seconds = headers.get("Retry-After", ""), 0.0
    try:
        seconds = float(value)
    except ValueError:
        with suppress(ValueError):
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
    return max(seconds, 0) if math.isfinite(seconds) else 0


def _count(usage: Any, key: str) -> int:
    count = usage.get(key) if isinstance(usage, dict) else None
    return count if isinstance(count, int) and count > 0 else 0


def _tokens_in(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / BYTES_PER_TOKEN)
