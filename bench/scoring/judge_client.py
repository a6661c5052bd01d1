"""Requests to the OpenAI-compatible server of the judge, or of the simulated user."""

import asyncio
import json
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp

from clawtree.bench.verifier_settings import JUDGE_KEY_VARIABLE, USER_KEY_VARIABLE, VerifierSettings
from clawtree.core.errors import Fault, InputError, require

RETRY_WAITS_S = (1.0, 4.0, 15.0)
TOO_LARGE = re.compile(
    r"context[_ ](length|window|size)|(input|prompt|request) (is )?too (long|large)|maximum model length", re.IGNORECASE
)


class Refused(Exception):
    """The server works, but not with this text: it is too long, or was filtered."""


@dataclass(frozen=True)
class Role:
    name: str
    setting: str
    key_variable: str
    does: str


JUDGE = Role("judge", "judge", JUDGE_KEY_VARIABLE, "judges")
USER = Role("user", "verifier.user", USER_KEY_VARIABLE, "plays the user")


class JudgeClient:
    def __init__(self, settings: VerifierSettings, key: str, role: Role = JUDGE) -> None:
        self._role = role
        self._settings = settings
        self._key = key
        self._slots = asyncio.Semaphore(settings.judge_concurrency)
        self._sampling = {"temperature": 0}

    async def find_model(self) -> str:
        """Also shows that the server is there. Not every server lists its models."""
        (url, named), role, models = self._server(), self._role, []
        try:
            async with self._session(30) as session, session.get(f"{url}/models") as response:
                require(response.status != 401, f"{role.setting}={url} refuses the key; set {role.key_variable}")
                models = [str(model["id"]) for model in (await response.json(content_type=None))["data"]]
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = self.redact(str(error)) or "no answer"
            raise InputError(
                f"{role.setting}={url} cannot be reached ({cause}); start it, or correct the URL"
            ) from None
        except (ValueError, KeyError, TypeError):
            pass
        listed = f"; it lists: {', '.join(models[:8])}" if models else ""
        require(
            named or len(models) == 1,
            f"add verifier.{role.name}_model=NAME to say which model of {url} {role.does}{listed}",
        )
        return named or models[0]

    async def ask(self, messages: Sequence[dict[str, Any]]) -> str | None:
        """The reply, or `None` for one that was cut short."""
        waits = list(RETRY_WAITS_S)
        while True:
            body = {"model": self._server()[1], "messages": messages, **self._sampling}
            status, text, advised_s = await self._post(body)
            if status == 200 and (choice := first_choice(text)):
                if choice.get("finish_reason") == "content_filter" or choice["message"].get("refusal"):
                    raise Refused("its reply was filtered")
                return None if choice.get("finish_reason") == "length" else message_text(choice["message"])
            failure = f"it answered {status}: {text[:300]}" if status else text
            if status == 400 and "temperature" in body and "temperature" in text:
                self._sampling = {}  # Reasoning models take none.
            elif status in (400, 413, 422) or TOO_LARGE.search(text):
                raise Refused(failure)
            elif waits and (status in (0, 200, 408, 429) or status >= 500):
                await asyncio.sleep(max(waits.pop(0) * random.uniform(0.75, 1.25), advised_s))
            else:
                raise Fault(self._role.name, failure)

    def redact(self, text: str) -> str:
        return text.replace(self._key, "***") if self._key else text

    def _server(self) -> tuple[str | None, str | None]:
        """Its URL and its model."""
        settings = self._settings
        if self._role == JUDGE:
            return settings.judge, settings.judge_model
        if settings.user:
            return settings.user, settings.user_model
        return settings.judge, settings.user_model or settings.judge_model

    async def _post(self, body: dict[str, Any]) -> tuple[int, str, int]:
        """The status (0 without one), the text, and the wait that the server asks for."""
        url, timeout_s = f"{self._server()[0]}/chat/completions", self._settings.judge_timeout_s
        try:
            async with self._slots, self._session(timeout_s) as session, session.post(url, json=body) as response:
                text, advised = (
                    (await response.read()).decode(errors="replace"),
                    response.headers.get("Retry-After", ""),
                )
                shown = text if response.status == 200 and first_choice(text) else self.redact(text)
                return response.status, shown, min(int(advised), 60) if advised.isdecimal() else 0
        except TimeoutError:
            return 0, f"it did not answer within {timeout_s:g} s", 0
        except aiohttp.ClientError as error:
            return 0, f"it could not be reached: {self.redact(str(error))}", 0

    def _session(self, timeout_s: float) -> aiohttp.ClientSession:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        return aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(total=timeout_s), trust_env=True)


def first_choice(text: str) -> dict[str, Any] | None:
    try:
        choice = json.loads(text)["choices"][0]
        return choice if isinstance(choice["message"], dict) else None
    except (ValueError, LookupError, TypeError):
        return None


def message_text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        return "".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    return str(content)
