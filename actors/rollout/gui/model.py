"""A GUI agent's calls to the proxy, which it makes as any harness does: over HTTP, with its rollout's key."""

import time
from collections.abc import Sequence
from typing import Any

import aiohttp
import orjson

from clawtree.actors.harness.launch import MODEL_NAME
from clawtree.actors.rollout.gui.replies import reply_text
from clawtree.core.errors import Fault
from clawtree.core.records.messages import Message
from clawtree.proxy.backends.replay import ReplayBackend
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.server.admin import Lease
from clawtree.proxy.sessions.labels import LABEL_HEADER

Chat = Sequence[dict[str, Any]]


class Declined(Exception):
    """The proxy gave no reply. The rollout's capture says whether that is a limit or a fault."""


class Model:
    def __init__(self, client: aiohttp.ClientSession, lease: Lease) -> None:
        host, port = lease.replica
        self.waited_s = 0.0
        self._client = client
        self._url = f"http://{host}:{port}{lease.prefix}/v1/chat/completions"
        self._headers = {"Authorization": f"Bearer {lease.key}", "Content-Type": "application/json"}

    async def reply(self, messages: Chat, dictated: str | None = None) -> str:
        """Without its reasoning, as the proxy expects to have it echoed. `ScriptedReplayBackend` says what is `dictated`."""
        body, started = orjson.dumps({"model": dictated or MODEL_NAME, "messages": messages}), time.monotonic()
        try:
            async with self._client.post(self._url, data=body, headers=self._headers | {LABEL_HEADER: "main"}) as sent:
                data = await sent.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Fault("proxy", f"it does not answer: {error!r}") from None
        finally:
            self.waited_s += time.monotonic() - started
        if sent.status != 200:
            raise Declined(f"it answered {sent.status}: {data.decode(errors='replace')[:300]}")
        return reply_text(orjson.loads(data)["choices"][0]["message"])


class ScriptedReplayBackend(ReplayBackend):
    """Replies with what a request has in place of a model's name. An action is written for the screen at hand, so
    the replies to replay are not known in advance."""

    def _say(self, request: ChatRequest, turn: int) -> Message:
        return Message("assistant", request.model)
