"""What both stores do to get an image by its name: they try its mirrors in turn, and say which image failed."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from clawtree.actors.sandbox.images.backoff import REFUSED, FetchFailed
from clawtree.actors.sandbox.images.cache import key_of
from clawtree.actors.sandbox.images.sources.names import Reference, archive_path, parse_reference, with_mirrors
from clawtree.core.errors import InputError

T = TypeVar("T")

log = logging.getLogger(__name__)


def base_key(name: str, platform: str) -> str:
    """Return the cache's key for a name. An archive gets a new one when its file changes."""
    path = archive_path(name)
    if path is None:
        return key_of("pulled", str(parse_reference(name)), platform)
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); put it on every node") from None
    return key_of("archive", str(path), status.st_size, status.st_mtime_ns, platform)


async def from_any_mirror(name: str, mirrors: Sequence[str], pull: Callable[[Reference], Awaitable[T]]) -> T:
    """Pull from the first place that has an image."""
    failures = []
    for reference in with_mirrors(parse_reference(name), mirrors):
        log.debug("Pulling %s", reference)
        try:
            return await pull(reference)
        except FetchFailed as failure:
            failures.append(failure)
    most_hopeful = max((failure.cause for failure in failures), key=lambda cause: cause.patience_s)
    raise FetchFailed(". Then: ".join(map(str, failures)), most_hopeful)


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Have a failure say which image it is about."""
    try:
        yield
    except FetchFailed as failure:
        raise FetchFailed(f"the image {name} could not be pulled: {failure}", failure.cause) from None
    except InputError as error:
        raise FetchFailed(f"the image {name[:300]} could not be pulled: {error}", REFUSED) from None
