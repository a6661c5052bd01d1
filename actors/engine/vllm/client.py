"""HTTP calls to a vLLM server, whoever started it."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import aiohttp
import orjson

from clawtree.core.errors import EngineLost, Fault

HEALTH_TIMEOUT_S = 120
START_TIMEOUT_S = 3600


class VllmClient(ABC):
    """A client of one vLLM server. A call raises `EngineLost` if the server fails, and `Fault` if it refuses."""

    model_name: str
    """What the server calls its model."""

    def __init__(self, url: str, key: str = "") -> None:
        """Make a client of `http://HOST:PORT` or `unix:PATH`."""
        path = url.removeprefix("unix:") if url.startswith("unix:") else None
        options: dict[str, Any] = {"limit": 0, "force_close": True}
        headers = {"content-type": "application/json"}
        if key:
            headers["authorization"] = f"Bearer {key}"
        self._session = aiohttp.ClientSession(
            "http://vllm" if path else url,
            connector=aiohttp.UnixConnector(path, **options) if path else aiohttp.TCPConnector(**options),
            timeout=aiohttp.ClientTimeout(),
            headers=headers,
        )

    @property
    def alive(self) -> bool:
        return not self._session.closed

    @abstractmethod
    async def wait_until_up(self) -> None: ...

    @abstractmethod
    def failure_reason(self) -> str:
        """Return what is known of why the server ended."""

    async def healthy(self) -> bool:
        with suppress(aiohttp.ClientError, RuntimeError, TimeoutError):
            async with asyncio.timeout(HEALTH_TIMEOUT_S), self._session.get("/health") as response:
                return response.ok
        return False

    async def get(self, route: str, **query: str) -> Any:
        return await self._call("GET", route, None, query)

    async def post(self, route: str, body: object = None, **query: str) -> Any:
        return await self._call("POST", route, orjson.dumps(body), query)

    async def on_workers(self, method: str, *arguments: str) -> list[Any]:
        """Call a method of Clawtree's extension on every worker, and return their results."""
        answer = await self.post("/collective_rpc", {"method": method, "args": arguments})
        return answer["results"] if answer else []

    async def close(self) -> None:
        await self._session.close()

    async def _call(self, method: str, route: str, body: bytes | None, query: dict[str, str]) -> Any:
        try:
            async with self._session.request(method, route, data=body, params=query) as response:
                data = await response.read()
        except (aiohttp.ClientError, RuntimeError) as error:  # The second from a session that was closed.
            raise EngineLost("engine", f"vLLM is gone ({type(error).__name__}): {self.failure_reason()}") from None
        if not response.ok:
            detail = f"vLLM answered {route} with {response.status}: {data[:600].decode(errors='replace')}"
            if response.status >= 500:
                raise EngineLost("engine", detail)
            raise Fault("engine", detail)
        return orjson.loads(data) if data and response.content_type == "application/json" else None
