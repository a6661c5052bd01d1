"""Requests to the OpenAI-compatible server of the judge, or of the simulated user."""

import asyncio
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp

from clawtree.bench.verifier_settings import JUDGE_KEY_VARIABLE, USER_KEY_VARIABLE, VerifierSettings
from clawtree.core.chat_api import TOO_LARGE, Refused, error_without_key, message_text, post_chat, reply_without_key
from clawtree.core.errors import Fault, InputError, require

RETRY_WAITS_S = (1.0, 4.0, 15.0)
LONGEST_WAIT_S = 60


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
            cause = error_without_key(str(error), self._key) or "no answer"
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
        (url, model), waits = self._server(), list(RETRY_WAITS_S)
        while True:
            body = {"model": model, "messages": messages, **self._sampling}
            async with self._slots, self._session(self._settings.judge_timeout_s) as session:
                response = await post_chat(session, str(url), body)
            if choice := response.choice:
                if choice.get("finish_reason") == "content_filter" or choice["message"].get("refusal"):
                    raise Refused("its reply was filtered")
                if choice.get("finish_reason") == "length":
                    return None
                return reply_without_key(message_text(choice["message"]), self._key)
            if response.status == 400 and "temperature" in body and "temperature" in response.text:
                self._sampling = {}  # Reasoning models take none.
            elif response.status in (400, 413, 422) or TOO_LARGE.search(response.text):
                raise Refused(response.failure(self._key))
            elif waits and response.may_pass:
                wait_s = waits.pop(0) * random.uniform(0.75, 1.25)
                await asyncio.sleep(max(wait_s, min(response.advised_s, LONGEST_WAIT_S)))
            else:
                raise Fault(self._role.name, response.failure(self._key))

    def _server(self) -> tuple[str | None, str | None]:
        """Its URL and its model."""
        settings = self._settings
        if self._role == JUDGE:
            return settings.judge, settings.judge_model
        if settings.user:
            return settings.user, settings.user_model
        return settings.judge, settings.user_model or settings.judge_model

    def _session(self, timeout_s: float) -> aiohttp.ClientSession:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        return aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(total=timeout_s), trust_env=True)
