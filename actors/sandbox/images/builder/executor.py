"""Making the nodes of a build's graph that the cache lacks, each by a step of the store.

Files pass between images through the node: one step copies them out into a temporary folder, and the next mounts it.
"""

import asyncio
import functools
import json
import logging
import time
from contextlib import AsyncExitStack
from dataclasses import asdict, replace
from pathlib import Path

import certifi

from clawtree.actors.sandbox import scratch
from clawtree.actors.sandbox.images.builder import copier
from clawtree.actors.sandbox.images.builder.copier import OWN_MOUNTS, Order
from clawtree.actors.sandbox.images.builder.graph import Base, Copy, Derived, Mount, Node, Run
from clawtree.actors.sandbox.images.cache import Cache, Lease
from clawtree.actors.sandbox.images.failure_logs import failure_with_log
from clawtree.actors.sandbox.images.index import Entry
from clawtree.actors.sandbox.images.settings import ImageSettings
from clawtree.actors.sandbox.images.store import TIMED_OUT, Step, StepResult, Store
from clawtree.core.errors import require
from clawtree.core.sandboxing import PYTHON, Files

DEFAULT_TIMEOUT_S = 3600
_IN = f"{OWN_MOUNTS}/in"
_OUT = f"{OWN_MOUNTS}/out"
_CERTIFICATES = f"{OWN_MOUNTS}/certificates.pem"

log = logging.getLogger(__name__)


class Executor:
    """One build. Its time limit counts its own steps, and no pull or wait."""

    def __init__(
        self, store: Store, cache: Cache, lease: Lease, settings: ImageSettings, timeout_s: float | None
    ) -> None:
        self._store = store
        self._cache = cache
        self._lease = lease
        self._settings = settings
        self._timeout_s = timeout_s or DEFAULT_TIMEOUT_S
        self._spent_s = 0.0
        self._output: list[str] = []
        self._shared_mounts: dict[str, Path] = {}
        self._until_the_end = AsyncExitStack()

    async def build(self, node: Node) -> Entry:
        async with self._until_the_end:
            return await self._image(node)

    async def _image(self, node: Node) -> Entry:
        if isinstance(node, Base):
            return node.entry
        if entry := await self._cache.find(self._lease, node.key):
            return entry
        parent = await self._image(node.parent)
        return await self._cache.get(self._lease, node.key, functools.partial(self._make, node, parent))

    async def _make(self, node: Derived, parent: Entry) -> Entry:
        log.debug("Building %s", _title(node))
        async with AsyncExitStack() as stack:
            if isinstance(node.action, Run):
                step = await self._run_step(node, node.action, parent, stack)
            else:
                step = await self._copy_step(node, node.action, stack)
            result = await self._execute(node, parent, step, node.key)
        assert result.entry
        return result.entry

    async def _run_step(self, node: Derived, run: Run, parent: Entry, stack: AsyncExitStack) -> Step:
        readonly: dict[str, Path] = {}
        writable: dict[str, Path] = {}
        for mount in run.mounts:
            if mount.shared_as in self._shared_mounts:
                source = self._shared_mounts[mount.shared_as]
            elif mount.shared_as:
                source = await self._mount_source(node, mount, parent, self._until_the_end)
                self._shared_mounts[mount.shared_as] = source
            else:
                source = await self._mount_source(node, mount, parent, stack)
            (writable if mount.writable else readonly)[mount.target] = source
        variables = {**self._settings.variables(), **run.step.variables}
        return replace(run.step, variables=variables, readonly=readonly, writable=writable)

    async def _mount_source(self, node: Derived, mount: Mount, parent: Entry, stack: AsyncExitStack) -> Path:
        if mount.content is None:
            return await self._open_folder(stack)
        order = replace(mount.content.order, target=f"{_OUT}/item")
        origin = mount.content.origin
        if isinstance(origin, Node):
            folder = await self._copy_out(node, await self._image(origin), _copier(order), stack)
        else:
            step = _copier(replace(order, root=_IN), {_IN: await self._write(origin, stack)})
            folder = await self._copy_out(node, parent, step, stack)
        item = folder / "item"
        # The node would resolve a link here, among its own files.
        require(not item.is_symlink() and item.exists(), f"{_title(node)}: a mount's source does not exist; add it")
        return item

    async def _copy_step(self, node: Derived, copy: Copy, stack: AsyncExitStack) -> Step:
        order = replace(copy.order, root=_IN)
        if isinstance(copy.origin, Node):
            whole_paths = list(map(copier.cleaned, order.sources))
            export = _copier(Order(f"{_OUT}/files", whole_paths, keeps_owners=True, parents=True))
            order.root = f"{_IN}/files"
            mounts = {_IN: await self._copy_out(node, await self._image(copy.origin), export, stack)}
        else:
            mounts = {_IN: await self._write(copy.origin, stack)}
        if order.urls:
            order.certificates = _CERTIFICATES
            mounts[_CERTIFICATES] = Path(certifi.where())
        return replace(_copier(order, mounts), network=bool(order.urls))

    async def _copy_out(self, node: Derived, image: Entry, step: Step, stack: AsyncExitStack) -> Path:
        """Return the folder that a step on an image has filled."""
        folder = await self._open_folder(stack)
        async with self._cache.scratch(self._lease) as key:
            await self._execute(node, image, replace(step, writable={_OUT: folder}, kept=False), key)
        return folder

    async def _write(self, files: Files, stack: AsyncExitStack) -> Path:
        folder = await self._open_folder(stack) / "files"
        await asyncio.to_thread(scratch.write_files, folder, files)
        return folder

    async def _open_folder(self, stack: AsyncExitStack) -> Path:
        """Return an empty temporary folder, in which any of an image's users may write."""
        key = await stack.enter_async_context(self._cache.scratch(self._lease))
        folder = self._cache.folder_of(key) / "open"
        folder.mkdir()
        folder.chmod(0o777)
        return folder

    async def _execute(self, node: Derived, image: Entry, step: Step, key: str) -> StepResult:
        step = replace(
            step, network=step.network and self._settings.build_network, timeout_s=self._timeout_s - self._spent_s
        )
        started = time.monotonic()
        result = StepResult(TIMED_OUT, "")
        if step.timeout_s > 0:
            result = await self._store.run(image, step, key, self._cache.folder_of(key))
        self._spent_s += time.monotonic() - started
        self._output.append(f"==> {_title(node)}\n{result.output}")
        if result.failure:
            failure = result.failure
            if failure == TIMED_OUT:
                failure = f"passed the build's time limit of {self._timeout_s:g} s"
            what = f"the task's Dockerfile could not be built: {_title(node)} {failure}"
            raise failure_with_log(what, "\n".join(self._output), self._cache.folder, node.key)
        return result


def _title(node: Derived) -> str:
    instruction = node.instruction
    return f"{instruction.where} ({instruction.name} {' '.join(instruction.arguments.split())[:80]})"


def _copier(order: Order, readonly: dict[str, Path] | None = None) -> Step:
    argv = [PYTHON, "-I", "-S", "-X", "utf8", "-c", _copier_source(), json.dumps(asdict(order))]
    return Step(argv, readonly=readonly or {})


@functools.cache
def _copier_source() -> str:
    return Path(copier.__file__).read_text()
