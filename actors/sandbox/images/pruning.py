"""Emptying a node's image caches on request."""

from contextlib import AsyncExitStack, suppress

from clawtree.actors.sandbox.docker.daemon import Daemon
from clawtree.actors.sandbox.docker.images import DockerStore
from clawtree.actors.sandbox.images.cache import Cache
from clawtree.actors.sandbox.images.layer_store import LayerStore
from clawtree.actors.sandbox.images.settings import ImageSettings
from clawtree.actors.sandbox.images.store import Store
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import InputError


async def prune_caches(folder: str | None) -> int:
    """Remove all that no run holds, of both kinds of sandbox, and return its size in bytes."""
    settings = SandboxSettings(images=ImageSettings(folder=folder))
    removed = 0
    async with AsyncExitStack() as stack:
        stores: list[Store] = [LayerStore(settings)]
        with suppress(InputError):  # There is no engine.
            daemon = Daemon()
            stack.callback(daemon.close)
            stores.append(DockerStore(daemon, settings))
        for store in stores:
            cache = Cache(store, settings.images)
            stack.push_async_callback(cache.close)
            if cache.folder.exists():
                removed += await cache.prune()
    return removed
