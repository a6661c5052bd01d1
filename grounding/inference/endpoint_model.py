"""A model behind someone's OpenAI-compatible endpoint."""

from contextlib import AsyncExitStack

from clawtree.actors.rollout.gui.replies import with_calls
from clawtree.core.chat.client import KEY_VARIABLE, ChatClient, Endpoint
from clawtree.core.chat.errors import AccessDenied, NotFound
from clawtree.core.errors import InputError
from clawtree.grounding.inference.chat_model import REPLY_TIMEOUT_S, Messages
from clawtree.grounding.profile import Sampling


class EndpointModel:
    """A `ChatModel` that asks an endpoint, and writes any tool calls that it has parsed back into the reply."""

    def __init__(self, url: str, key: str, model: str, sampling: Sampling) -> None:
        self._endpoint = Endpoint(url, key)
        self._settings = {"model": model} | {name: value for name, value in vars(sampling).items() if value is not None}

    async def start(self) -> None:
        self._client = ChatClient(self._endpoint, "endpoint", REPLY_TIMEOUT_S)
        self._connection = AsyncExitStack()
        await self._connection.enter_async_context(self._client.connected())

    async def reply(self, messages: Messages) -> str:
        try:
            choice = (await self._client.complete(self._settings | {"messages": messages})).choices[0]
        except AccessDenied as fault:
            raise InputError(f"{self._endpoint.url}: {fault.detail}; set {KEY_VARIABLE} to its key") from None
        except NotFound as fault:
            raise InputError(f"{self._endpoint.url}: {fault.detail}; correct --endpoint and --model") from None
        return with_calls(choice.text, ((call.name, call.arguments) for call in choice.tool_calls))

    async def close(self) -> None:
        await self._connection.aclose()
