"""Requests to the HTTP server in front of a phone."""

import base64
import json
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from clawtree.core.errors import Fault


class Rejected(Fault):
    """The server is there, and answered with an error."""

    status = 0


class Server:
    """A client of one device's server. Every failure is a `Fault`, and `timeouts` counts in `devices.timeout_s`."""

    def __init__(self, url: str, timeout_s: float, *, follow_redirects: bool = True) -> None:
        self._url = url
        self._timeout_s = timeout_s
        self._follow_redirects = follow_redirects
        self.name = urlsplit(url).netloc.rpartition("@")[2]

    async def call(self, method: str, path: str, body: Any = None, *, timeouts: float = 1, **query: Any) -> Any:
        """Send a request, and return its reply as JSON."""
        data = await self.fetch(method, path, body, timeouts=timeouts, **query)
        try:
            return json.loads(data)
        except ValueError:
            raise Fault("device", f"{self.name}: {method} {path} answered with no JSON: {data[:100]!r}") from None

    async def fetch(self, method: str, path: str, body: Any = None, *, timeouts: float = 1, **query: Any) -> bytes:
        """Send a request, and return its reply's bytes.

        Each request has a connection of its own, since nobody could tell whether one on a stale connection was applied.
        """
        what = f"{self.name}: {method} {path}"
        seconds = timeouts * self._timeout_s
        limit = aiohttp.ClientTimeout(seconds)
        try:
            async with aiohttp.request(
                method, self._url + path, params=query, json=body, timeout=limit, allow_redirects=self._follow_redirects
            ) as response:
                status = response.status
                data = await response.read()
        except TimeoutError:
            raise Fault("device", f"{what} took over {seconds:g} s") from None
        except aiohttp.ClientError as error:
            raise Fault("device", f"{what} failed: {error}") from None
        if status != 200:
            rejection = Rejected("device", f"{what} answered {status}: {data[:400].decode(errors='replace')}")
            rejection.status = status
            raise rejection
        return data

    def field(self, reply: Any, key: str, kind: Any) -> Any:
        """Return a field of a JSON reply, which must be there and have this type."""
        if not (isinstance(reply, dict) and isinstance(reply.get(key), kind)):
            raise Fault("device", f"{self.name} answered without `{key}`: {str(reply)[:200]}")
        return reply[key]

    def image(self, reply: Any, key: str) -> bytes:
        """Return the base64 image in a field of a JSON reply."""
        try:
            return base64.b64decode(self.field(reply, key, str))
        except ValueError:
            raise Fault("device", f"{self.name} sent a screenshot that is not base64") from None
