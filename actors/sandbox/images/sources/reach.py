"""Where a pull may go. A registry that only a task names is held to the rule of a sandbox's network.

So are the hosts to which it redirects, or sends for a token. A registry that the user chose may lead anywhere.
"""

import socket
from contextlib import suppress
from ipaddress import ip_address, ip_interface
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.utils import select_proxy

from clawtree.actors.sandbox.images.backoff import REFUSED, FetchFailed
from clawtree.actors.sandbox.images.sources.names import DOCKER_HUB, archive_path, parse_mirror, parse_reference
from clawtree.actors.sandbox.network.gateway import node_interfaces
from clawtree.actors.sandbox.network.outside import HTTP_PORT, HTTPS_PORT, PUBLIC_NAME
from clawtree.actors.sandbox.network.policy import Filter, Policy, Rule
from clawtree.actors.sandbox.settings import SandboxSettings


def is_listed(registry: str, settings: SandboxSettings) -> bool:
    """Whether the settings name a registry. No name is looked up for this, since its owner decides the answer."""
    named = [DOCKER_HUB, *settings.images.plain_http]
    for mirror in settings.images.mirrors:
        named += parse_mirror(mirror)[:2]
    if settings.image and not archive_path(settings.image):
        named.append(parse_reference(settings.image).registry)
    if registry in named:
        return True
    try:
        rule = Rule.parse(registry)
    except ValueError:
        return False
    port = rule.port or HTTPS_PORT
    if isinstance(rule.host, str):
        return any(Rule.parse(entry).matches(None, [rule.host], port) for entry in settings.network_allow)
    return _filter(settings).run_lists(rule.host.network_address, [], port)


class FilteredAdapter(HTTPAdapter):
    """A transport that looks each host up once, and connects only to those of its addresses that are permitted."""

    def __init__(self, settings: SandboxSettings) -> None:
        super().__init__()
        self._filter = _filter(settings)

    def send(self, request: requests.PreparedRequest, *arguments: Any, **options: Any) -> requests.Response:
        url = urlsplit(str(request.url))
        host = url.hostname or ""
        port = url.port or (HTTP_PORT if url.scheme == "http" else HTTPS_PORT)
        is_proxied = bool(select_proxy(str(request.url), options.get("proxies")))
        try:
            found = [ip_address(entry[4][0]) for entry in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
        except (OSError, UnicodeError) as error:
            if not (is_proxied and PUBLIC_NAME.fullmatch(host)):  # At some sites only the proxy knows public names.
                raise requests.ConnectionError(error) from None
            return super().send(request, *arguments, **options)
        permitted = [address for address in found if self._filter.permits(address, [host], port)]
        if not permitted or (is_proxied and permitted != found):
            authority = url.netloc.rpartition("@")[2][:300]
            raise FetchFailed(
                f"it leads to {authority}, which is not public; list it in sandbox.network_allow", REFUSED
            )
        if is_proxied:
            return super().send(request, *arguments, **options)
        pinned: Any = request.copy()
        pinned.headers["Host"] = url.netloc.rpartition("@")[2]
        for address in permitted[:-1]:
            pinned.address = address
            with suppress(requests.ConnectionError):
                return super().send(pinned, *arguments, **options)
        pinned.address = permitted[-1]
        return super().send(pinned, *arguments, **options)

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        place, options = super().build_connection_pool_key_attributes(request, verify, cert)
        if not hasattr(request, "address"):
            return place, options
        return {**place, "host": str(request.address)}, {**options, "server_hostname": place["host"]}


def _filter(settings: SandboxSettings) -> Filter:
    return Filter(Policy.of(settings), list(map(ip_interface, node_interfaces())))
