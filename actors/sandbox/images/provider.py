"""The images and packages of one actor's sandboxes. This is all that a kind of sandbox calls.

Sandboxes that need the same image share one fetch and one lease, so only the first touches the cache.
"""

import asyncio
import functools
import logging
import os
import re
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from clawtree.actors.sandbox.images import packages
from clawtree.actors.sandbox.images.backoff import REFUSED, STEP_FAILED, Backoff, FetchFailed
from clawtree.actors.sandbox.images.builder.context import digest_files
from clawtree.actors.sandbox.images.builder.executor import Executor
from clawtree.actors.sandbox.images.builder.planner import Planner
from clawtree.actors.sandbox.images.cache import Cache, Lease, NoRoom, key_of
from clawtree.actors.sandbox.images.image import Image, Packages
from clawtree.actors.sandbox.images.index import Entry
from clawtree.actors.sandbox.images.sources.fetching import naming
from clawtree.actors.sandbox.images.sources.names import node_platform
from clawtree.actors.sandbox.images.store import Store
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault, InputError
from clawtree.core.sandboxing import PYTHON, Environment

PARALLEL_PREFETCHES = 2
MOST_WAITING_PREFETCHES = 64

Fill = Callable[[Lease], Awaitable[Any]]

log = logging.getLogger(__name__)


@dataclass
class _Use:
    """One image or set of packages, from the start of its fetch until its last user lets go."""

    users: int = 0
    awaited: bool = False
    """Whether a sandbox has asked for it. Until then it is fetched ahead."""
    task: "asyncio.Task[Any] | None" = None
    lease: Lease | None = None
    """The lease that holds it, once it is ready."""


class Images:
    """What one actor takes from its node's cache. Nothing touches the disk until the first is asked for."""

    def __init__(
        self, store: Store, settings: SandboxSettings, open_sandboxes: "packages.OpenSandboxes | None" = None
    ) -> None:
        """Packages need `open_sandboxes`, which opens sandboxes of the store's kind to install them in."""
        self._store = store
        self._settings = settings
        self._open_sandboxes = open_sandboxes
        self._backoff = Backoff()
        self._uses: dict[str, _Use] = {}
        self._coming: deque[Environment] = deque(maxlen=MOST_WAITING_PREFETCHES)
        self._prefetchers: set[asyncio.Task[None]] = set()

    @functools.cached_property
    def cache(self) -> Cache:
        return Cache(self._store, self._settings.images)

    async def acquire(self, environment: Environment, ahead: bool = False) -> Image:
        """Return an environment's image, once it is pulled or built. Raise `Fault` if it cannot be had."""
        source = self._source(environment)
        image, release = await self._use(await _key(source), functools.partial(self._fill_image, source), ahead)
        return replace(image, release=release)

    async def packages(self, environment: Environment, ahead: bool = False) -> Packages:
        """Return an environment's `requirements`, once they are installed. Raise `Fault` if they cannot be."""
        assert self._open_sandboxes
        source = self._source(environment)
        if source.image or source.build:
            image = await self.acquire(source, ahead)
            python = key_of(image.id, image.variables)
        else:
            image = Image("", {})
            python = key_of(os.path.realpath(PYTHON))
        key = key_of("packages", python, environment.requirements)
        wanted = replace(source, requirements=environment.requirements)
        install = functools.partial(packages.install, wanted, self._settings, self._open_sandboxes, self.cache, key)
        try:
            _, release = await self._use(key, lambda lease: self.cache.get(lease, key, install), ahead)
        finally:
            image.release()
        return Packages(self.cache.folder_of(key) / "packages", release)

    def prefetch(self, environment: Environment) -> None:
        """Start to fetch what an environment and its services need, as far as the cache has room."""
        self._coming += [environment, *environment.services.values()]
        self._prefetchers = {task for task in self._prefetchers if not task.done()}
        if len(self._prefetchers) < PARALLEL_PREFETCHES:
            self._prefetchers.add(asyncio.create_task(self._prefetch_coming()))

    async def prefetched(self) -> None:
        """Return once nothing is being fetched ahead."""
        await asyncio.gather(*self._prefetchers)

    async def close(self) -> None:
        """Stop every fetch, and let go of everything."""
        tasks = [*self._prefetchers, *(use.task for use in self._uses.values() if use.task)]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for use in self._uses.values():
            self._let_go(use)
        self._uses.clear()
        if "cache" in vars(self):
            await self.cache.close()
            del self.cache

    def _source(self, environment: Environment) -> Environment:
        """Return only what decides an environment's image."""
        if not environment.build:
            return Environment(image=environment.image or self._settings.image or self._store.default_image)
        return Environment(
            build=environment.build,
            build_args=environment.build_args,
            build_target=environment.build_target,
            build_timeout_s=environment.build_timeout_s,
        )

    async def _prefetch_coming(self) -> None:
        while self._coming:
            environment = self._coming.popleft()
            source = self._source(environment)
            try:
                if source.image or source.build:
                    (await self.acquire(source, ahead=True)).release()
                if environment.requirements:
                    (await self.packages(environment, ahead=True)).release()
            except (Fault, NoRoom) as error:
                log.debug("Nothing was fetched ahead: %r", error)

    async def _use(self, key: str, fill: Fill, ahead: bool) -> tuple[Any, Callable[[], None]]:
        """Return what `fill` does, and the function that lets go of it. A fetch outlasts a cancelled caller."""
        use = self._uses.get(key)
        if use is None:
            if ahead and self._backoff.has_failed(key):
                raise Fault("sandbox", "it has failed before")
            use = _Use()
            self._uses[key] = use
            use.task = asyncio.create_task(self._fetch(key, use, fill))
            use.task.add_done_callback(lambda task: task.cancelled() or task.exception())
        assert use.task
        use.users += 1
        use.awaited = use.awaited or not ahead

        @functools.cache
        def release() -> None:
            use.users -= 1
            self._end_if_unused(key, use)

        try:
            return await asyncio.shield(use.task), release
        except BaseException:
            release()
            raise

    async def _fetch(self, key: str, use: _Use, fill: Fill) -> Any:
        async def attempt() -> Any:
            lease = Lease(is_ahead=lambda: not use.awaited)
            try:
                async with self.cache.filling(lease):
                    result = await fill(lease)
            except NoRoom:
                if not use.awaited:
                    raise
                return await attempt()  # A sandbox has asked for it meanwhile.
            except OSError as error:
                raise FetchFailed(f"the image cache {self.cache.folder} failed: {error}", STEP_FAILED) from None
            use.lease = lease
            return result

        try:
            result = await self._backoff.run(key, attempt, lambda: use.awaited and use.users > 0)
        except BaseException:
            del self._uses[key]
            raise
        self._end_if_unused(key, use)
        return result

    def _end_if_unused(self, key: str, use: _Use) -> None:
        if use.lease and not use.users:
            self._let_go(use)
            del self._uses[key]

    def _let_go(self, use: _Use) -> None:
        if use.lease:
            self.cache.release(use.lease)
            use.lease = None

    async def _fill_image(self, source: Environment, lease: Lease) -> Image:
        async def pull(name: str, platform: str) -> Entry:
            with naming(name):
                return await self._store.base(name, platform, self.cache, lease)

        if source.build:
            try:
                stage = await (await asyncio.to_thread(Planner, source, pull)).plan()
                executor = Executor(self._store, self.cache, lease, self._settings.images, source.build_timeout_s)
                entry = await executor.build(stage.node)
            except (InputError, re.error, RecursionError) as error:  # The last two are from a pattern or a word.
                raise FetchFailed(f"the task's Dockerfile could not be built: {error}", REFUSED) from None
            config = stage.config
        else:
            entry = await pull(str(source.image), node_platform())
            config = entry.data["config"]
        return Image(entry.data["id"], config, [self.cache.folder / path for path in entry.data.get("layers", [])])


async def _key(source: Environment) -> str:
    if not source.build:
        return key_of(source.image)
    return key_of(await asyncio.to_thread(digest_files, source.build), dict(source.build_args), source.build_target)
