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


class NoReply(Exception):
    """The proxy gave no reply. The rollout's capture says whether that is a limit or a fault."""


class Model:
    """The policy, as one rollout reaches it through the proxy."""

    def __init__(self, client: aiohttp.ClientSession, lease: Lease) -> None:
        host, port = lease.replica
        self.waited_s = 0.0
        """The time spent waiting for replies, which does not count towards the episode's time limit."""
        self._client = client
        self._url = f"http://{host}:{port}{lease.prefix}/v1/chat/completions"
        self._headers = {"Authorization": f"Bearer {lease.key}", "Content-Type": "application/json"}

    async def reply(self, messages: Chat, scripted: str | None = None) -> str:
        """Return the model's reply without its reasoning, which is how the proxy expects to see it echoed.

        In a replay, `scripted` is the reply to give. It is sent as a prefill, for `ScriptedReplayBackend`.
        """
        request: dict[str, Any] = {"model": MODEL_NAME, "messages": messages}
        if scripted:
            request["messages"] = [*messages, {"role": "assistant", "content": scripted}]
            request |= {"continue_final_message": True, "add_generation_prompt": False}
        body = orjson.dumps(request)
        started = time.monotonic()
        try:
            async with self._client.post(self._url, data=body, headers=self._headers | {LABEL_HEADER: "main"}) as sent:
                data = await sent.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Fault("proxy", f"it does not answer: {error!r}") from None
        finally:
            self.waited_s += time.monotonic() - started
        if sent.status != 200:
            raise NoReply(f"it answered {sent.status}: {data.decode(errors='replace')[:300]}")
        return reply_text(orjson.loads(data)["choices"][0]["message"])


class ScriptedReplayBackend(ReplayBackend):
    """The back end of a replayed GUI episode. Its whole reply is the request's prefill.

    Each action is written for the screen at hand, so the replies cannot be handed to the proxy in advance.
    """

    def _say(self, request: ChatRequest, turn: int) -> Message:
        return Message("assistant", request.prefill)
