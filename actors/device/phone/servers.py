"""Phones behind a server that speaks JSON over HTTP."""

import base64
import json
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Device
from clawtree.core.errors import Fault, require


class Rejected(Fault):
    """The server is there, and answered with an error."""


class Server:
    def __init__(self, url: str, timeout_s: float) -> None:
        self._url, self._timeout_s = url, timeout_s
        self.name = urlsplit(url).netloc.rpartition("@")[2]

    async def call(self, method: str, path: str, body: Any = None, *, timeouts: float = 1, **query: str) -> Any:
        """On a connection of its own, since nobody could tell whether a request on a stale one was applied."""
        what, seconds = f"{self.name}: {method} {path}", timeouts * self._timeout_s
        try:
            async with aiohttp.request(
                method, self._url + path, params=query, json=body, timeout=aiohttp.ClientTimeout(seconds)
            ) as response:
                status, data = response.status, await response.read()
        except TimeoutError:
            raise Fault("device", f"{what} took over {seconds:g} s") from None
        except aiohttp.ClientError as error:
            raise Fault("device", f"{what} failed: {error}") from None
        if status != 200:
            raise Rejected("device", f"{what} answered {status}: {data[:400].decode(errors='replace')}")
        try:
            return json.loads(data)
        except ValueError:
            raise Fault("device", f"{what} answered with no JSON: {data[:100]!r}") from None

    def field(self, reply: Any, key: str, kind: Any) -> Any:
        if not (isinstance(reply, dict) and isinstance(reply.get(key), kind)):
            raise Fault("device", f"{self.name} answered without `{key}`: {str(reply)[:200]}")
        return reply[key]

    def image(self, reply: Any, key: str) -> bytes:
        try:
            return base64.b64decode(self.field(reply, key, str))
        except ValueError:
            raise Fault("device", f"{self.name} sent a screenshot that is not base64") from None


class Servers:
    """One device at each of `devices.addresses`."""

    def __init__(
        self, settings: DeviceSettings, example: str, connect: Callable[[Server, DeviceSettings], Awaitable[Device]]
    ) -> None:
        self._settings, self._connect = settings, connect
        self._urls = list(dict.fromkeys(_url(address, example) for address in settings.address_list()))
        require(self._urls, f"devices.addresses names no server; give their URLs, as in devices.addresses={example}")
        self.capacity = len(self._urls)
        settings.require_more_than_spares(self.capacity)

    async def start(self, slot: int) -> Device:
        return await self._connect(Server(self._urls[slot], self._settings.timeout_s), self._settings)

    async def close(self) -> None:
        pass


def _url(address: str, example: str) -> str:
    url = (address if "://" in address else f"http://{address}").rstrip("/")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in url
    except ValueError:
        valid = False
    require(valid, f"devices.addresses has `{address}`, which is no server's URL; write it like {example}")
    return url
