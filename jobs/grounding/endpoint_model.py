"""A model behind someone's OpenAI-compatible endpoint."""

import asyncio
import random

import aiohttp

from clawtree.actors.gui.replies import reply_text
from clawtree.bench.grounding.profile import Sampling
from clawtree.bench.scoring import judge_client
from clawtree.core.chat_api import TIMED_OUT, post_chat
from clawtree.core.errors import Fault, InputError
from clawtree.jobs.grounding.chat_model import REPLY_TIMEOUT_S, Messages, request_settings
from clawtree.proxy.endpoint_backend import KEY_VARIABLE


class EndpointModel:
    def __init__(self, url: str, key: str, model: str, sampling: Sampling) -> None:
        self._url, self._key = url, key
        self._settings = request_settings(model, sampling)

    async def start(self) -> None:
        self._session = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=REPLY_TIMEOUT_S),
            trust_env=True,
        )

    async def reply(self, messages: Messages) -> str:
        waits = list(judge_client.RETRY_WAITS_S)
        while True:
            body = self._settings | {"messages": messages}
            response = await post_chat(self._session, self._url, body)
            if response.choice:
                return reply_text(response.choice["message"])
            status, failure = response.status, response.failure(self._key)
            if status in (401, 403, 404):
                fix = "correct --endpoint and --model" if status == 404 else f"set {KEY_VARIABLE} to its key"
                raise InputError(f"{self._url}: {failure}; {fix}")
            if status == 400 and "max_tokens" in body and "use 'max_completion_tokens'" in response.text.lower():
                self._settings = {
                    key.replace("max_", "max_completion_"): body[key] for key in body.keys() - {"messages"}
                }
            elif waits and response.may_pass and status != TIMED_OUT:
                wait_s = waits.pop(0) * random.uniform(0.75, 1.25)
                await asyncio.sleep(max(wait_s, min(response.advised_s, judge_client.LONGEST_WAIT_S)))
            else:
                raise Fault("endpoint", failure)

    async def close(self) -> None:
        await self._session.close()
