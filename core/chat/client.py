"""The one client of outside chat endpoints: for the proxy, the judge, the simulated user, synthesis and grounding."""

import asyncio
import json
import logging
import random
import time
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from clawtree.core.chat.adaptation import HALVE_LIMIT, Adaptation, Change
from clawtree.core.chat.completion import Completion, Json, NoCompletion, read_completion
from clawtree.core.chat.control import TimedOut
from clawtree.core.chat.errors import AccessDenied, NotFound, Overflow, RateLimited, Refused, is_overflow
from clawtree.core.chat.rate_limiter import RateLimiter
from clawtree.core.errors import Fault, InputError, require

if TYPE_CHECKING:
    from clawtree.core.chat.transport import HttpResponse, Transport

KEY_VARIABLE = "CLAWTREE_ENDPOINT_KEY"
RETRY_WAITS_S = (0.5, 2.0, 8.0, 20.0, 30.0)
"""The back-off after a lost connection, a server's error or an answer without a reply."""
BUSY_WAITS_S = (1.0, 2.0, 4.0, 8.0, 15.0, 30.0, *[60.0] * 14)
"""The back-off after a 429. It starts over when another request is answered."""
RATE_LIMIT_TIMEOUT_S = 3600
"""The longest that a request waits for a rate limit in all."""
LONGEST_RETRY_AFTER_S = 60
LISTING_TIMEOUT_S = 30
_COMPLAINT_CHARS = 500
"""How much of an error is read. Further on, it may echo the request."""
_SHORTEST_SECRET = 12
_REFUSALS = (400, 422)
_FAULTS = {400: Refused, 422: Refused, 401: AccessDenied, 403: AccessDenied, 404: NotFound, 429: RateLimited}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Endpoint:
    """An OpenAI-compatible server's base URL, and its key.

    No key, organisation, project or header from the user's `OPENAI_*` variables is sent to it.
    """

    url: str
    key: str = field(default="", repr=False)

    async def models(self, setting: str = "endpoint", key_variable: str = KEY_VARIABLE) -> dict[str, int | None]:
        """List the models with their context lengths, as far as the server tells them. This also shows it is there."""
        unreachable = f"{setting}={self.url} cannot be reached"
        try:
            response = await self.transport().request("/models", None, LISTING_TIMEOUT_S)
        except TimeoutError:
            raise InputError(f"{unreachable} (no answer); start it, or correct the URL") from None
        require(response.status, f"{unreachable} ({self.hide_key(response.text)}); start it, or correct the URL")
        require(response.status != 401, f"{setting}={self.url} refuses the key; set {key_variable}")
        try:
            return {str(model["id"]): model.get("max_model_len") for model in json.loads(response.text)["data"]}
        except (ValueError, KeyError, TypeError):
            return {}

    def transport(self) -> "Transport":
        from clawtree.core.chat.transport import Transport

        return Transport(self.url, self.key)

    def hide_key(self, text: str) -> str:
        """Take the key out of an error, in which some servers repeat it."""
        return text.replace(self.key, "***") if self.key else text


class ChatClient:
    """Asks one endpoint for chat completions. Every failure is a `Fault` at `boundary`, of a kind in `errors.py`.

    The retries are not left to the `openai` package. Its loop does not retry a 200 that holds no reply, retries a spent
    quota, and cannot pause other requests for a `Retry-After`.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        boundary: str,
        timeout_s: float | None = None,
        concurrency: int | None = None,
        rate_limiter: RateLimiter | None = None,
    ) -> None:
        self._endpoint = endpoint
        self._boundary = boundary
        self._timeout_s = timeout_s
        self._slots = asyncio.Semaphore(concurrency) if concurrency else nullcontext()
        self._rate_limiter = rate_limiter or RateLimiter()
        self._transport = endpoint.transport()
        self._adaptation = Adaptation(endpoint.url)
        self._answers = 0

    def connected(self) -> AbstractAsyncContextManager[object]:
        """Keep connections open between requests meanwhile."""
        return self._transport.connected()

    async def complete(self, body: Json, *, retry: bool = True) -> Completion:
        """Ask for a completion, changing what the server refuses where that keeps the answer's meaning.

        A control request has `retry=False`, so that a server which mostly fails does not pass for a working one.
        """
        changes: list[Change] = []
        body = self._adaptation.apply(body)
        while True:
            answer = await self._ask(body, retry)
            if isinstance(answer, Completion):
                self._adaptation.learn(body, changes)
                return answer
            change = self._change_for(body, answer)
            if change is None:
                raise self._fault(answer)
            changes.append(change)
            body = change.apply(body)

    async def _ask(self, body: Json, retry: bool) -> "Completion | HttpResponse":
        """Send one body until it is answered, or fails in a way that waiting does not mend."""
        waits = list(RETRY_WAITS_S) if retry else []
        while True:
            response = await self._send_when_free(body, retry)
            if response.status == 200:
                try:
                    completion = read_completion(self._hide_secret(response.text))
                except NoCompletion as error:
                    if not waits:
                        raise Fault(self._boundary, self._endpoint.hide_key(str(error))[:_COMPLAINT_CHARS]) from None
                else:
                    self._answers += 1
                    return completion
            elif not (waits and _is_transient(response)):
                return response
            wait_s = max(_jittered(waits.pop(0)), min(response.retry_after_s, LONGEST_RETRY_AFTER_S))
            log.debug("%s gave no reply (status %d); retrying in %.1f s", self._endpoint.url, response.status, wait_s)
            await asyncio.sleep(wait_s)

    async def _send_when_free(self, body: Json, retry: bool) -> "HttpResponse":
        """Send one body until the answer is not a rate limit, or the waits run out."""
        deadline = time.monotonic() + RATE_LIMIT_TIMEOUT_S
        waits = list(BUSY_WAITS_S)
        answers = self._answers
        while True:
            response = await self._send(body, tries=2 if retry else 1)
            if response.status != 429 or _overflows(response) or "insufficient_quota" in response.text:
                return response
            if answers != self._answers:  # A server that answers others is only busy.
                answers = self._answers
                waits = list(BUSY_WAITS_S)
            if not waits or time.monotonic() + response.retry_after_s > deadline:
                return response
            if response.retry_after_s > LONGEST_RETRY_AFTER_S:
                log.info("%s asks for a pause of %.0f s", self._endpoint.url, response.retry_after_s)
            log.debug("%s answered 429; %d retries are left", self._endpoint.url, len(waits))
            self._rate_limiter.pause(response.retry_after_s)
            await asyncio.sleep(_jittered(waits.pop(0)))

    async def _send(self, body: Json, tries: int) -> "HttpResponse":
        """Send one body, and again if it gets no answer in time."""
        for _ in range(tries):
            try:
                async with self._slots:
                    await self._rate_limiter.acquire()
                    return await self._transport.request("/chat/completions", body, self._timeout_s)
            except TimeoutError:
                log.debug("%s did not answer within %s s", self._endpoint.url, self._timeout_s)
        limit_s = self._timeout_s or 0
        raise TimedOut(self._boundary, f"it did not answer within {limit_s:g} s", limit_s)

    def _change_for(self, body: Json, response: "HttpResponse") -> Change | None:
        if _overflows(response):
            return HALVE_LIMIT if HALVE_LIMIT.apply(body) != body else None
        if response.status in _REFUSALS:
            return self._adaptation.propose(body, response.text[:_COMPLAINT_CHARS])
        return None

    def _fault(self, response: "HttpResponse") -> Fault:
        complaint = self._endpoint.hide_key(response.text)[:_COMPLAINT_CHARS]
        if not response.status:
            return Fault(self._boundary, f"it could not be reached: {complaint}")
        kind = Overflow if _overflows(response) else _FAULTS.get(response.status, Fault)
        return kind(self._boundary, f"it answered {response.status}: {complaint}")

    def _hide_secret(self, reply: str) -> str:
        """Take the key out of a reply.

        A short key, as local servers take, is no secret, and would match a model's ordinary words.
        """
        return self._endpoint.hide_key(reply) if len(self._endpoint.key) >= _SHORTEST_SECRET else reply


def _overflows(response: "HttpResponse") -> bool:
    return is_overflow(response.status, response.text[:_COMPLAINT_CHARS])


def _is_transient(response: "HttpResponse") -> bool:
    return (response.status in (0, 408) or response.status >= 500) and not _overflows(response)


def _jittered(seconds: float) -> float:
    """Spread a wait, so that requests which failed together do not come back together."""
    return seconds * random.uniform(0.75, 1.25)
