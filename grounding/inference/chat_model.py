"""What inference needs of a model, wherever it runs."""

from typing import Any, Protocol

Messages = list[dict[str, Any]]
REPLY_TIMEOUT_S = 900


class ChatModel(Protocol):
    """A model that answers chat messages in OpenAI's form: on an engine, or behind an endpoint."""

    async def start(self) -> None: ...

    async def reply(self, messages: Messages) -> str:
        """Return the reply's text. Raises `Fault` if this request failed, and `InputError` if every request will."""

    async def close(self) -> None: ...
