"""The back end for evaluation against any OpenAI-compatible server. It records messages, and no tokens."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import aiohttp

from clawtree.core.chat_api import post_chat
from clawtree.core.errors import Fault, InputError, require
from clawtree.core.messages import Message
from clawtree.core.records import Call, Finish
from clawtree.proxy.call_tree import CallTree
from clawtree.proxy.chat import Answered, ApiError, ChatReply, ChatRequest, ContextOverflow, Pending, estimate_tokens
from clawtree.proxy.dialects import openai_chat
from clawtree.proxy.dialects.fields import parse_json
from clawtree.proxy.settings import SamplingSettings
from clawtree.proxy.tool_format import parse_reply

KEY_VARIABLE = "CLAWTREE_ENDPOINT_KEY"
RETRY_WAITS_S = (0.5, 2, 8, 20)
MAX_ADVISED_S = 60
_OVERFLOW = re.compile(r"context[_ ](length|window|size)|too long|maximum model length", re.IGNORECASE)


@dataclass(frozen=True)
class Endpoint:
    url: str
    key: str = field(default="", repr=False)

    def client(self, timeout_s: float | None = None) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {self.key}"} if self.key else {},
            timeout=aiohttp.ClientTimeout(total=timeout_s),
            # Idle connections close before the 5 s after which many servers drop them.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=3),
            trust_env=True,
        )

    async def models(self) -> dict[str, int | None]:
        """Each model's context length, where the server tells it. Not every server lists its models."""
        try:
            async with self.client(30) as client, client.get(f"{self.url}/models") as response:
                require(response.status != 401, f"endpoint={self.url} refuses the key; set {KEY_VARIABLE}")
                listed = await response.json(content_type=None)
                return {model["id"]: model.get("max_model_len") for model in listed["data"]}
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = str(error) or "no answer"
            raise InputError(f"endpoint={self.url} cannot be reached ({cause}); start it, or correct the URL") from None
        except (ValueError, KeyError, TypeError):
            return {}


class EndpointBackend:
    def __init__(self, endpoint: Endpoint, model: str, sampling: SamplingSettings, context: int) -> None:
        self._endpoint = endpoint
        self._model = model
        self._sampling = sampling
        self._context = context
        self._client: aiohttp.ClientSession | None = None
        self._limit_field = "max_tokens"

    def count_tokens(self, tree: CallTree, request: ChatRequest) -> int:
        return estimate_tokens(request)

    async def accept(self, tree: CallTree, request: ChatRequest, seed: int) -> Pending:
        """Only the server can say whether the prompt fits, so the whole call happens here."""
        body = await self._post(tree, request)
        try:
            choice, usage = body["choices"][0], body.get("usage") or {}
            message = _read_reply(choice["message"])
            counts = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
        except (ApiError, LookupError, TypeError, ValueError, AttributeError):
            raise Fault("engine", f"the endpoint's answer is not a chat completion: {str(body)[:300]}") from None
        cut = choice.get("finish_reason") == "length"
        finish: Finish = "tool_calls" if message.tool_calls else "length" if cut else "stop"
        call = Call(finish="length" if cut else finish, prompt_tokens=counts[0], reply_tokens=counts[1])
        index = tree.record(tree.match(request.messages, request.tools), call, message)
        return Answered(ChatReply(index, message, finish, *counts))

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def _post(self, tree: CallTree, request: ChatRequest) -> Any:
        client = self._client = self._client or self._endpoint.client()
        waits = list(RETRY_WAITS_S)
        while True:
            body = self._body(request)
            response = await post_chat(client, self._endpoint.url, body)
            if response.choice:
                with suppress(ApiError):
                    return parse_json(response.text.encode())
            said = response.text[:500]  # Further on, it may echo the request.
            if response.status in (400, 413) and _OVERFLOW.search(said):
                raise ContextOverflow(max(self.count_tokens(tree, request), self._context), self._context - 1)
            if response.status == 400 and "max_tokens" in body and "max_completion_tokens" in said:
                self._limit_field = "max_completion_tokens"
            elif waits and response.may_pass:
                await asyncio.sleep(max(waits.pop(0), min(response.advised_s, MAX_ADVISED_S)))
            else:
                raise Fault("engine", f"the endpoint failed: {response.failure(self._endpoint.key)}")

    def _body(self, request: ChatRequest) -> dict[str, Any]:
        leading = next((index for index, m in enumerate(request.messages) if m.role != "system"), len(request.messages))
        later = [Message("user", m.content) if m.role == "system" else m for m in request.messages[leading:]]
        body = {
            "model": self._model,
            "messages": [openai_chat.encode_message(message) for message in [*request.messages[:leading], *later]],
            "temperature": self._sampling.temperature,
            self._limit_field: min(self._sampling.max_tokens, request.max_tokens or self._sampling.max_tokens),
        }
        optional = {"tools": [tool.as_function() for tool in request.tools], "stop": request.stop}
        return body | {key: value for key, value in optional.items() if value}


def _read_reply(fields: dict[str, Any]) -> Message:
    """Servers give the thinking under either of two names, or leave it at the start of the text."""
    message = openai_chat.decode_message({**fields, "role": "assistant"})
    inner, named = parse_reply(message.content, [], fences=False), fields.get("reasoning")
    reasoning = message.reasoning or (named if isinstance(named, str) else "") or inner.reasoning
    return replace(message, content=inner.content, reasoning=reasoning)
