"""uvicorn's HTTP protocol, with one system call for a whole response."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class OneWriteProtocol(HttpToolsProtocol):
    """A connection that sends a response's head with its body. Sent apart, each would wake the relay and the client."""

    def connection_made(self, transport: Any) -> None:
        holding: Any = _HeadHoldingTransport(transport, self.loop)
        super().connection_made(holding)


class _HeadHoldingTransport:
    """A transport that holds a head back until the next write, or until its writer next waits."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._head = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._head and data.startswith(b"HTTP/1.1 "):
            self._head = data
            self._loop.call_soon(self._flush)
            return
        data = self._head + data
        self._head = b""
        self._transport.write(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if self._head and not self._transport.is_closing():
            self.write(b"")
