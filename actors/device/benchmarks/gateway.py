"""A SOCKS5 proxy through which a browser reaches the public internet, the hosts of its task, and nothing else.

It checks the address that it connects to, so a redirect, a frame or a host name leads no further than a typed address.
"""

import asyncio
import ipaddress
import logging
import socket
import struct
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

CONNECT_TIMEOUT_S = 30
GRANTED, DENIED = (bytes([5, code, 0, 1, 0, 0, 0, 0, 0, 0]) for code in (0, 2))

log = logging.getLogger(__name__)


def may_reach(address: str, named_by_task: bool) -> bool:
    """Return whether an IP address is public, or belongs to a host that the task names. Link-local is never allowed."""
    ip = ipaddress.ip_address(address)
    ip = getattr(ip, "ipv4_mapped", None) or ip
    return not (ip.is_link_local or ip.is_multicast) and (ip.is_global or named_by_task)


class Gateway:
    """The proxy of one episode. `named` lists the URLs that it may reach even if they are private."""

    def __init__(self, named: Iterable[str]) -> None:
        self._named = {_endpoint(url) for url in named}
        self._server: asyncio.Server | None = None
        self._clients: set[asyncio.StreamWriter] = set()

    async def start(self) -> str:
        """Listen on a free loopback port, and return the proxy's URL."""
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        return f"socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def close(self) -> None:
        for connection in filter(None, (self._server, *self._clients)):
            connection.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients.add(writer)
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                host, port = await _read_destination(reader, writer)
                site = await self._connect(host, port)
            writer.write(GRANTED if site else DENIED)
            if site:
                site_reader, site_writer = site
                await asyncio.gather(_pump(reader, site_writer), _pump(site_reader, writer))
        except (OSError, EOFError, ValueError, asyncio.CancelledError):
            pass
        finally:
            self._clients.discard(writer)
            writer.close()

    async def _connect(self, host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
        for *_, (address, *_) in await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM):
            if may_reach(str(address), (host, port) in self._named):
                with suppress(OSError):
                    return await asyncio.wait_for(asyncio.open_connection(str(address), port), CONNECT_TIMEOUT_S / 3)
        log.debug("%s:%d is not allowed or does not answer", host, port)
        return None


def _endpoint(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


async def _read_destination(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> tuple[str, int]:
    """Do the SOCKS5 handshake, and return the host and port that the client wants.

    Chromium sends every host as a name.
    """
    _, methods = await reader.readexactly(2)
    await reader.readexactly(methods)
    writer.write(b"\5\0")
    *head, length = await reader.readexactly(5)
    if head != [5, 1, 0, 3]:
        raise ValueError("not a request to connect to a name")
    host, port = struct.unpack(f">{length}sH", await reader.readexactly(length + 2))
    return host.decode().lower(), port


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    except OSError:
        pass
    finally:
        writer.close()
