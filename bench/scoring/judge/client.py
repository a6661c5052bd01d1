"""Requests to the OpenAI-compatible server of the judge, or of the simulated user."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from clawtree.bench.scoring.settings import JUDGE_KEY_VARIABLE, USER_KEY_VARIABLE, VerifierSettings
from clawtree.core.chat.client import ChatClient, Endpoint
from clawtree.core.chat.completion import Json
from clawtree.core.chat.errors import Refused
from clawtree.core.errors import require


@dataclass(frozen=True)
class Role:
    """What a model is asked to be, with the words that error messages use for it."""

    name: str
    setting: str
    key_variable: str
    does: str


JUDGE = Role("judge", "judge", JUDGE_KEY_VARIABLE, "judges")
USER = Role("user", "verifier.user", USER_KEY_VARIABLE, "plays the user")


class JudgeClient:
    """The client of the model that is the judge or, with `role=USER`, the simulated user."""

    def __init__(self, settings: VerifierSettings, key: str, role: Role = JUDGE) -> None:
        self._role = role
        self._settings = settings
        self._key = key

    async def find_model(self) -> str:
        """Return the model's name, after checking that its server answers. Not every server lists models."""
        role = self._role
        models = list(await self._endpoint.models(role.setting, role.key_variable))
        listed = f"; it lists: {', '.join(models[:8])}" if models else ""
        require(
            self._model or len(models) == 1,
            f"add verifier.{role.name}_model=NAME to say which model of {self._endpoint.url} {role.does}{listed}",
        )
        return self._model or models[0]

    async def ask(self, messages: Sequence[Json], *, retry: bool = True) -> str | None:
        """Return the reply, or `None` for one that was cut short."""
        body = {"model": self._model, "messages": messages, "temperature": 0}
        choice = (await self._client.complete(body, retry=retry)).choices[0]
        if choice.filtered or choice.message.get("refusal"):
            raise Refused(self._role.name, "its reply was filtered")
        return None if choice.cut else choice.text

    @cached_property
    def _client(self) -> ChatClient:
        """The HTTP client, made at first use: most runs have no judge, and should not pay for its import."""
        settings = self._settings
        return ChatClient(self._endpoint, self._role.name, settings.judge_timeout_s, settings.judge_concurrency)

    @property
    def _endpoint(self) -> Endpoint:
        own = self._settings.user if self._role == USER else None
        return Endpoint(own or self._settings.judge or "", self._key)

    @property
    def _model(self) -> str | None:
        settings = self._settings
        if self._role == JUDGE:
            return settings.judge_model
        if settings.user:
            return settings.user_model
        return settings.user_model or settings.judge_model
