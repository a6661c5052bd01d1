"""The model that writes memories and skills: the judge, or else the one that drives the device."""

import re
from typing import Any

from clawtree.bench.scoring.judge.client import JudgeClient
from clawtree.bench.scoring.settings import JUDGE_KEY_VARIABLE, VerifierSettings
from clawtree.core.chat.client import Endpoint
from clawtree.core.chat.errors import Refused
from clawtree.core.chat.keys import read_key

_THINKING = re.compile(r"\A.*</think>", re.DOTALL)


class NoteWriter:
    """A model that writes text from instructions and material."""

    def __init__(self, endpoint: Endpoint, model: str) -> None:
        self._client = JudgeClient(VerifierSettings(judge=endpoint.url, judge_model=model), endpoint.key)

    async def write(self, instructions: str, material: str | list[dict[str, Any]]) -> str:
        """Return the reply, which is empty if it was refused or cut short. Raise `Fault` when the server fails."""
        messages: list[Any] = [{"role": "system", "content": instructions}, {"role": "user", "content": material}]
        try:
            return _THINKING.sub("", await self._client.ask(messages) or "").strip()
        except Refused:
            return ""


async def judge_as_writer(verifier: VerifierSettings) -> NoteWriter | None:
    """Return the model of `judge=URL`, if one is given."""
    if not verifier.judge:
        return None
    key = read_key(JUDGE_KEY_VARIABLE)
    return NoteWriter(Endpoint(verifier.judge, key), await JudgeClient(verifier, key).find_model())
