"""The node's side of a sandbox's network: every look-up and socket that leaves it is made here, under the filter."""

import asyncio
import base64
import re
import socket
import ssl
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, ip_address
from urllib.parse import unquote, urlsplit

from clawtree.actors.sandbox.network.layout import GATEWAY, NODE_NAME, PROXIED_NAMES, Address
from clawtree.actors.sandbox.network.policy import Filter

HTTP_PORT = 80
HTTPS_PORT = 443
MAX_NAMES = 60_000
MAX_HEAD_BYTES = 1 << 16
LOOKUP_BESIDE_PROXY_S = 2
"""How long to wait for the node's resolver, which at a site with a proxy may never answer for public names."""
_LOOPBACK = IPv4Address("127.0.0.1")
PUBLIC_NAME = re.compile(r"([a-z0-9_-]+\.)+(?!(localhost|localdomain|local|internal|arpa)$)[a-z][a-z0-9-]*")
_HOST_HEADER = re.compile(rb"\r\nhost:[ \t]*([^:\s]+)", re.IGNORECASE)
_CONNECTION_HEADER = re.compile(rb"\r\n(proxy-)?connection:[^\r]*", re.IGNORECASE)
_REQUEST_LINE = re.compile(rb"([A-Z]+) (/\S* HTTP/1\.\d)(?=\r\n)")


@dataclass(frozen=True)
class Route:
    """The way to one permitted destination."""

    host: str
    """An address, or a name that the site's proxy resolves."""
    port: int
    proxied: bool
    by_name: bool
    """Whether the task allows it only under some names, which other sites may share their address with."""

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Outside:
    """The internet as one sandbox may use it. It remembers which names the sandbox saw resolve to which address."""

    def __init__(self, filter: Filter) -> None:
        self.filter = filter
        self._names: dict[Address, set[str]] = {}
        self._remembered = 0
        self._proxied: dict[str, Address] = {}

    async def resolve(self, name: str) -> list[Address]:
        """Return those of a name's addresses that may be reached. Raise `OSError` as `getaddrinfo` does."""
        if name == NODE_NAME and self.route(GATEWAY, 0):
            return [GATEWAY]
        if not self.filter.task_allows(None, [name]) or self._remembered >= MAX_NAMES:
            raise socket.gaierror(socket.EAI_AGAIN, "the name may not be looked up")
        if not self.filter.policy.proxy:
            return self._keep_permitted(name, await _look_up(name))
        found = []
        with suppress(OSError):
            found = await asyncio.wait_for(_look_up(name), LOOKUP_BESIDE_PROXY_S)
        is_public = all(self.filter.is_public(each) and not self.filter.run_lists(each, [name], None) for each in found)
        if not is_public or not PUBLIC_NAME.fullmatch(name):
            return self._keep_permitted(name, found)
        stand_in = self._proxied.setdefault(name, PROXIED_NAMES[len(self._proxied) + 1])
        self._remember(name, stand_in)
        return [stand_in]

    def route(self, address: Address, port: int) -> Route | None:
        """Return the way to a destination, or `None` if it is not permitted. Port 0 stands for any."""
        if address == GATEWAY:
            address = _LOOPBACK
        names = self._names.get(address, set())
        if address in PROXIED_NAMES and names & self._proxied.keys():
            allowed = self.filter.task_allows(None, names, port)
            return Route(min(names), port, True, self.filter.policy.hosts is not None) if allowed else None
        if not self.filter.permits(address, names, port):
            return None
        proxied = bool(self.filter.policy.proxy) and not self.filter.run_lists(address, names, port)
        return Route(str(address), port, proxied, by_name=not self.filter.task_allows(address, [], port))

    async def connect(self, route: Route) -> socket.socket:
        """Return a connection to a destination, or for plain HTTP to the site's proxy. Raise `OSError` on failure."""
        if not route.proxied:
            return await _connect(route.host, route.port)
        proxy = urlsplit(str(self.filter.policy.proxy))
        connection = await _connect(str(proxy.hostname), proxy.port or HTTP_PORT)
        with ExitStack() as stack:
            stack.enter_context(connection)
            if route.port != HTTP_PORT:
                await self._open_tunnel(connection, route)
            stack.pop_all()
        return connection

    async def opening(self, client: socket.socket, route: Route) -> bytes:
        """Read the client's first message where the route needs it, and return what is to be sent in its place.

        Raise `OSError` if it names a host that the task does not allow.
        """
        if route.port == HTTPS_PORT and route.by_name:
            hello, name = await _read_client_hello(client)
            self._require_allowed(name)
            return hello
        if route.port != HTTP_PORT or not (route.by_name or route.proxied):
            return b""
        head = await _read_head(client)
        if route.by_name:
            header = _HOST_HEADER.search(head)
            self._require_allowed(header[1].decode("latin-1") if header else "")
        return self._for_proxy(head, route) if route.proxied else head

    def _require_allowed(self, name: str) -> None:
        if not self.filter.task_allows(None, [name.lower().removesuffix(".")]):
            raise PermissionError(f"the task does not allow {name!r}")

    def _keep_permitted(self, name: str, addresses: Collection[Address]) -> list[Address]:
        permitted = [address for address in addresses if self.filter.permits(address, [name], None)]
        for address in permitted:
            self._remember(name, address)
        return [GATEWAY if address == _LOOPBACK else address for address in permitted]

    def _remember(self, name: str, address: Address) -> None:
        names = self._names.setdefault(address, set())
        self._remembered += name not in names
        names.add(name)

    async def _open_tunnel(self, proxy: socket.socket, route: Route) -> None:
        request = f"CONNECT {route.authority} HTTP/1.1\r\nHost: {route.authority}{self._credentials()}\r\n\r\n"
        await asyncio.get_running_loop().sock_sendall(proxy, request.encode())
        if not re.match(rb"HTTP/1\.\d 2", await _read_head(proxy)):
            raise ConnectionRefusedError("the site's proxy refuses the destination")

    def _for_proxy(self, head: bytes, route: Route) -> bytes:
        """Address a request to the site's proxy. It is the connection's only one, so no other escapes the filter."""
        line = _REQUEST_LINE.match(head)
        if not line or line[1] == b"CONNECT":
            raise PermissionError("port 80 carries only plain HTTP through a proxy")
        origin = route.authority.removesuffix(f":{HTTP_PORT}").encode()
        own_headers = f"\r\nConnection: close{self._credentials()}".encode()
        headers = _CONNECTION_HEADER.sub(b"", head[line.end() :])
        return line[1] + b" http://" + origin + line[2] + own_headers + headers

    def _credentials(self) -> str:
        proxy = urlsplit(str(self.filter.policy.proxy))
        if not proxy.username:
            return ""
        pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        return f"\r\nProxy-Authorization: Basic {base64.b64encode(pair.encode()).decode()}"


async def _look_up(name: str) -> list[Address]:
    found = await asyncio.get_running_loop().getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))


async def _connect(host: str, port: int) -> socket.socket:
    connection = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    with ExitStack() as stack:
        stack.enter_context(connection)
        connection.setblocking(False)
        await asyncio.get_running_loop().sock_connect(connection, (host, port))
        stack.pop_all()
    return connection


async def _read_head(source: socket.socket) -> bytes:
    """Read an HTTP message up to its body, and no further."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += await _read_more(source, 1, len(head))
    return head


async def _read_client_hello(client: socket.socket) -> tuple[bytes, str]:
    """Read the first message of TLS, and return it with the server name that it asks for. OpenSSL parses it."""
    names: list[str | None] = []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = lambda _, name, __: names.append(name)
    incoming = ssl.MemoryBIO()
    parser = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    hello = b""
    while True:
        data = await _read_more(client, MAX_HEAD_BYTES, len(hello))
        hello += data
        incoming.write(data)
        try:
            parser.do_handshake()
        except ssl.SSLWantReadError:
            if not names:
                continue
        except ssl.SSLError:  # The parser has no certificate.
            pass
        return hello, next(filter(None, names), "")


async def _read_more(source: socket.socket, size: int, so_far: int) -> bytes:
    data = await asyncio.get_running_loop().sock_recv(source, size)
    if not data or so_far > MAX_HEAD_BYTES:
        raise ConnectionError("the first message has no end")
    return data
