"""Recognising an outage of a service that a user's verifier calls, without importing its client library."""

import errno
import socket
import ssl
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType

_LIBRARY_ERRORS = {
    "aiohttp": {"ClientConnectionError", "ClientPayloadError"},
    "anthropic": {"APIConnectionError"},
    "botocore": {"ConnectionError", "HTTPClientError"},
    "google": {"ServerError", "TooManyRequests"},
    "http": {"BadStatusLine", "IncompleteRead"},
    "httpx": {"NetworkError", "TimeoutException", "RemoteProtocolError", "ProxyError"},
    "httpx2": {"NetworkError", "TimeoutException", "RemoteProtocolError", "ProxyError"},
    "openai": {"APIConnectionError"},
    "redis": {"ConnectionError", "TimeoutError"},
    "requests": {"ConnectionError", "Timeout", "ChunkedEncodingError", "RetryError"},
    "urllib": set[str](),  # Its `URLError` is chained to the socket's.
    "urllib3": {"MaxRetryError", "ProtocolError", "TimeoutError"},
}
"""Base classes by package. An error about a URL or a body is not among them, since an agent may have written that."""
_NETWORK_PACKAGES = {*_LIBRARY_ERRORS, "socket", "ssl"}
_ERRNOS = {errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ETIMEDOUT}
_OUTAGE_STATUSES = {401, 402, 408, 429, *range(500, 600)}


def is_network_error(error: BaseException) -> bool:
    """Return whether the error, or one in its chain, says that a service is unreachable or failing."""
    return any(map(_is_outage, _chain(error)))


def waits_for_network(frames: Iterable[tuple[FrameType, int]]) -> bool:
    """Return whether a stack leads through a network library."""
    return any(_package(frame.f_globals.get("__name__", "")) in _NETWORK_PACKAGES for frame, _ in frames)


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen = set()
    waiting = [error]
    while waiting:
        link = waiting.pop()
        if id(link) in seen:
            continue
        seen.add(id(link))
        yield link
        waiting += [earlier for earlier in (link.__cause__, link.__context__) if earlier is not None]
        if isinstance(link, BaseExceptionGroup):
            waiting += link.exceptions


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, BrokenPipeError):  # A program of the agent's can cause one, by closing its input.
        return waits_for_network(traceback.walk_tb(error.__traceback__))
    if isinstance(error, ConnectionError | socket.gaierror | socket.herror | ssl.SSLError):
        return True
    if isinstance(error, OSError) and error.errno in _ERRNOS:
        return True
    if isinstance(error, TimeoutError):
        # A socket says "timed out". A limit that `asyncio` sets says nothing, and its cause shows what was awaited.
        interrupted = error.__cause__ or error
        return "timed out" in str(error) or waits_for_network(traceback.walk_tb(interrupted.__traceback__))
    classes = [(_package(kind.__module__), kind.__name__) for kind in type(error).__mro__]
    if any(name in _LIBRARY_ERRORS.get(package, ()) for package, name in classes):
        return True
    return any(package in _LIBRARY_ERRORS for package, _ in classes) and _status(error) in _OUTAGE_STATUSES


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    candidates = [(response, "status_code"), (error, "status"), (error, "code")]
    statuses = (getattr(holder, name, None) for holder, name in candidates)
    return next((status for status in statuses if isinstance(status, int)), None)


def _package(module: str) -> str:
    return module.partition(".")[0]
