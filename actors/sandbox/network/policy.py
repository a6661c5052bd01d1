"""What a network may reach: the public internet, and what the run lists, within the task's allowed hosts.

    Policy(public=True, listed=("10.1.2.3:3142",), hosts=("*.debian.org",))

permits deb.debian.org if that resolves to a public address, or to 10.1.2.3 for port 3142, and nothing else.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Interface, IPv6Network, ip_network
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from clawtree.actors.sandbox.network.layout import Address
from clawtree.core.errors import InputError, require

if TYPE_CHECKING:
    from clawtree.actors.sandbox.settings import SandboxSettings
    from clawtree.core.sandboxing import Network

Interface = IPv4Interface | IPv6Interface

_NOT_PUBLIC = [
    ip_network(text)
    for text in (
        *["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3"],  # This host, link-local, and multicast.
        *["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"],  # Private, and CGNAT.
        *["192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24"],
        "168.63.129.16/32",  # Azure's platform services, which only look public.
        *["2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20"],  # Teredo and 6to4 carry any IPv4 address.
    )
]
_GLOBAL_V6 = ip_network("2000::/3")
_MAPPED = ip_network("::ffff:0:0/96")
_NAT64 = ip_network("64:ff9b::/96")
_NAME = re.compile(r"(\*\.)?([a-z0-9_-]+\.)*[a-z0-9_-]*[a-z_][a-z0-9_-]*")
_WITH_PORT = re.compile(r"(?:\[(?P<bracketed>.+)\]|(?P<plain>[^:]+))(?::(?P<port>\d{1,5}))?")
_URL_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Rule:
    """One entry of a list of hosts: a name, a `*.suffix` pattern, an address or a range, with one port or all."""

    host: str | IPv4Network | IPv6Network
    port: int | None = None

    @classmethod
    def parse(cls, entry: str) -> Self:
        """Read `HOST`, `HOST:PORT`, `[IPV6]:PORT` or a URL. Raise `ValueError` for anything else."""
        host = entry.strip().lower()
        port = None
        if "://" in host:
            url = urlsplit(host)
            host = url.hostname or ""
            port = url.port or _URL_PORTS.get(url.scheme)
        elif parts := _WITH_PORT.fullmatch(host):
            host = parts["bracketed"] or parts["plain"]
            port = int(parts["port"]) if parts["port"] else None
        if port is not None and not 0 < port < 1 << 16:
            raise ValueError(entry)
        host = host.removesuffix(".")
        if host == "localhost":
            host = "127.0.0.1"
        if _NAME.fullmatch(host):
            return cls(host, port)
        return cls(ip_network(host, strict=False), port)

    @property
    def is_range(self) -> bool:
        return self.host.startswith("*.") if isinstance(self.host, str) else self.host.num_addresses > 1

    def matches(self, address: Address | None, names: Iterable[str], port: int | None) -> bool:
        """Whether it covers an address, or one of the names that resolved to it. A `port` of `None` means any."""
        if port and self.port and port != self.port:
            return False
        if not isinstance(self.host, str):
            return address is not None and address in self.host
        if self.host.startswith("*."):
            return any(name.endswith(self.host[1:]) for name in names)
        return self.host in names


@dataclass(frozen=True)
class Policy:
    """What one sandbox's network may reach. The default reaches nothing outside the sandbox."""

    public: bool = False
    """Whether it reaches outside at all."""
    listed: Sequence[str] = ()
    """The run's further destinations, which need not be public."""
    hosts: Sequence[str] | None = None
    """The task's allowed hosts, if it is held to some."""
    proxy: str | None = None
    """The URL of the HTTP proxy through which the node reaches the public internet."""

    @classmethod
    def of(cls, settings: "SandboxSettings", public: bool = True, hosts: Sequence[str] | None = None) -> Self:
        """Return the run's policy. Raise `InputError` if its settings are wrong."""
        for entry in settings.network_allow:
            try:
                Rule.parse(entry)
            except ValueError:
                raise InputError(
                    f"sandbox.network_allow holds {entry!r}; give a name, an address or a range, with a port or "
                    "without, such as mirror.example.org:443, 10.1.2.3 or 10.8.0.0/16"
                ) from None
        require(
            not settings.network_proxy or _is_http_url(settings.network_proxy),
            "sandbox.network_proxy is not the URL of an HTTP proxy; give one such as http://proxy.example.org:3128",
        )
        return cls(public, tuple(settings.network_allow), hosts, settings.network_proxy)

    @classmethod
    def for_network(cls, settings: "SandboxSettings", network: "Network") -> Self:
        """Return the policy of a task's network in this run."""
        return cls.of(settings, bool(network), None if network.public else tuple(network.hosts))


class Filter:
    """A policy as it applies on one node."""

    def __init__(self, policy: Policy, interfaces: Collection[Interface]) -> None:
        """`interfaces` are the node's addresses. Their subnets are not public either: its cluster is there."""
        self.policy = policy
        self._interfaces = interfaces
        self._listed = [Rule.parse(entry) for entry in policy.listed]
        self._hosts = []
        for entry in policy.hosts or ():
            with suppress(ValueError):  # No host has such a name.
                self._hosts.append(Rule.parse(entry))

    def permits(self, address: Address, names: Collection[str], port: int | None) -> bool:
        """Whether a sandbox may reach an address. `names` are those that it has seen resolve to it."""
        if not self.task_allows(address, names, port):
            return False
        return self.is_public(address) or self.run_lists(address, names, port)

    def task_allows(self, address: Address | None, names: Collection[str], port: int | None = None) -> bool:
        if not self.policy.public:
            return False
        return self.policy.hosts is None or any(rule.matches(address, names, port) for rule in self._hosts)

    def run_lists(self, address: Address, names: Collection[str], port: int | None) -> bool:
        """Whether the run lists a destination. A range or a pattern leaves out the node itself, where Ray listens."""
        if address.is_unspecified or address in _MAPPED:  # They are other ways to write an address of the node.
            return False
        is_node = address.is_loopback or any(address == interface.ip for interface in self._interfaces)
        return any(rule.matches(address, names, port) for rule in self._listed if not (is_node and rule.is_range))

    def is_public(self, address: Address) -> bool:
        if address in _NAT64:
            return self.is_public(IPv4Address(address.packed[-4:]))
        if address.version == 6 and address not in _GLOBAL_V6:
            return False
        local = [interface.network for interface in self._interfaces]
        return not any(address in network for network in (*_NOT_PUBLIC, *local))


def _is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme == "http" and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
