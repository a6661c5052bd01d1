"""One request to an OpenAI-compatible chat server, and what came of it. Each client decides when to ask again."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp

UNREACHABLE, TIMED_OUT = 0, -1
"""In the place of a status."""
TOO_LARGE = re.compile(
    r"context[_ ](length|window|size)|(input|prompt|request) (is )?too (long|large)|maximum model length", re.IGNORECASE
)
_BROKEN_OFF = ("error", "abort")
"""The server failed in mid-reply, though its status is 200."""
_SHORTEST_SECRET = 12


class Refused(Exception):
    """The server works, but not with this text: it is too long, or was filtered."""


@dataclass(frozen=True)
class Response:
    status: int
    text: str
    choice: dict[str, Any] | None = None
    """Without one, the request has failed."""
    advised_s: float = 0
    """The wait that the server asks for."""

    @property
    def may_pass(self) -> bool:
        """Whether a failure is of a kind that goes away."""
        return self.status in (UNREACHABLE, TIMED_OUT, 200, 408, 429) or self.status >= 500

    def failure(self, key: str) -> str:
        said = error_without_key(self.text, key)[:300]
        return said if self.status in (UNREACHABLE, TIMED_OUT) else f"it answered {self.status}: {said}"


async def post_chat(session: aiohttp.ClientSession, url: str, body: Mapping[str, Any]) -> Response:
    try:
        async with session.post(f"{url}/chat/completions", json=body) as response:
            text = (await response.read()).decode("utf-8-sig", errors="replace")
    except TimeoutError:
        limit_s = session.timeout.total
        return Response(TIMED_OUT, f"it did not answer within {limit_s:g} s" if limit_s else "it did not answer")
    except aiohttp.ClientError as error:
        return Response(UNREACHABLE, f"it could not be reached: {error}")
    choice = _first_choice(text) if response.status == 200 else None
    if choice and choice.get("finish_reason") in _BROKEN_OFF:
        # Not the model's own words, which could be taken for the server's complaint.
        text, choice = f"the reply broke off ({choice.get('error') or choice['finish_reason']})", None
    return Response(response.status, text, choice, _advised_s(response.headers))


def message_text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        return "".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    return str(content)


def error_without_key(error: str, key: str) -> str:
    """Some servers repeat it."""
    return error.replace(key, "***") if key else error


def reply_without_key(reply: str, key: str) -> str:
    """A short key, as local servers take, is no secret, and would match a model's ordinary words."""
    return error_without_key(reply, key) if len(key) >= _SHORTEST_SECRET else reply


def _first_choice(text: str) -> dict[str, Any] | None:
    try:
        choice = json.loads(text)["choices"][0]
        return choice if isinstance(choice["message"], dict) else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def _advised_s(headers: Mapping[str, str]) -> float:
    """Retry-After gives seconds or a date."""
    value, seconds = headers.get("Retry-After", ""), 0.0
    try:
        seconds = float(value)
    except ValueError:
        with suppress(ValueError):
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
    return max(seconds, 0) if math.isfinite(seconds) else 0
