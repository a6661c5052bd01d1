"""Single requests through the `openai` package. That takes a second to import, so import this module where used."""

import asyncio
import functools
import json
import math
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
import httpx2
import openai

# For aiohttp, 0 is no limit. Idle connections close before the 5 s after which many servers drop them.
_LIMITS = httpx2.Limits(max_connections=0, keepalive_expiry=3)
_TIMEOUT = httpx2.Timeout(None, connect=60)
_default_tls = functools.cache(ssl.create_default_context)


@dataclass(frozen=True)
class HttpResponse:
    """An endpoint's answer to one request, whatever its status."""

    status: int
    """0 if the server could not be reached."""
    text: str
    retry_after_s: float = 0


class _Client(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """The headers of each request.

        The package's own would hold the organisation, project and headers of the user's `OPENAI_*` variables.
        """
        return {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": self.user_agent}


class Transport:
    """Sends requests to one server. Those in flight share their connections, which close after the last one."""

    def __init__(self, url: str, key: str) -> None:
        self._url = url
        self._authorization: str | openai.Omit = f"Bearer {key}" if key else openai.omit
        self._client: _Client | None = None
        self._users = 0

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[openai.AsyncOpenAI]:
        if self._client is None:
            pool = openai.DefaultAioHttpClient(limits=_LIMITS, verify=_default_tls())
            self._client = _Client(
                base_url=self._url, api_key="", admin_api_key="", max_retries=0, timeout=_TIMEOUT, http_client=pool
            )
        client = self._client
        self._users += 1
        try:
            yield client
        finally:
            self._users -= 1
            if not self._users:
                self._client = None
                await client.close()

    async def request(self, path: str, body: Mapping[str, Any] | None, timeout_s: float | None) -> HttpResponse:
        """POST `body`, or GET without one. Raises `TimeoutError`."""
        options: openai.RequestOptions = {"headers": {"Authorization": self._authorization}}
        try:
            async with self.connected() as client, asyncio.timeout(timeout_s):
                if body is None:
                    answer = await client.get(path, cast_to=httpx2.Response, options=options)
                else:
                    # Not `chat.completions.create`, which walks every message against the API's types.
                    content = json.dumps(body).encode()
                    answer = await client.post(path, cast_to=httpx2.Response, content=content, options=options)
        except openai.APIStatusError as error:
            answer = error.response
        except (openai.APIConnectionError, aiohttp.ClientError) as error:
            return HttpResponse(0, str(error.__cause__ or "") or str(error))
        text = answer.content.decode("utf-8-sig", errors="replace")
        return HttpResponse(answer.status_code, text, _retry_after_s(answer.headers.get("Retry-After", "")))


def _retry_after_s(header: str) -> float:
    """Read the header, which gives seconds or a date."""
    seconds = 0.0
    try:
        seconds = float(header)
    except ValueError:
        with suppress(ValueError):
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
    return max(seconds, 0) if math.isfinite(seconds) else 0
