"""The store of images without a daemon: each layer is a folder, unpacked once, that overlayfs stacks on its parents."""

import asyncio
import functools
import os
import stat
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from clawtree.actors.sandbox.bubblewrap import build_step
from clawtree.actors.sandbox.bubblewrap.ids import as_image_root, id_map
from clawtree.actors.sandbox.images import unpacker
from clawtree.actors.sandbox.images.backoff import STEP_FAILED, FetchFailed
from clawtree.actors.sandbox.images.blocking import Cancellation, in_own_thread
from clawtree.actors.sandbox.images.cache import Cache, Lease, key_of
from clawtree.actors.sandbox.images.index import Entry
from clawtree.actors.sandbox.images.sources.archive import read_archive
from clawtree.actors.sandbox.images.sources.fetching import base_key, from_any_mirror
from clawtree.actors.sandbox.images.sources.manifests import Layer, SourceImage
from clawtree.actors.sandbox.images.sources.names import Reference, archive_path
from clawtree.actors.sandbox.images.store import SCRATCH, TIMED_OUT, Step, StepResult, step_settings
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.sandboxing import PYTHON, Network

PARALLEL_LAYERS = 3
KEPT_OUTPUT_BYTES = 1 << 20


class LayerStore:
    """Images as folders in the cache. An entry's `layers` are their paths within it, bottom first."""

    default_image: str | None = None
    disk: Path | None = None

    def __init__(self, settings: SandboxSettings) -> None:
        self._settings = settings

    @property
    def name(self) -> str:
        return f"layers-{id_map().name}"

    async def base(self, name: str, platform: str, cache: Cache, lease: Lease) -> Entry:
        if name == SCRATCH:
            return await cache.get(lease, SCRATCH, functools.partial(_empty_image, cache))
        key = base_key(name, platform)

        async def pull(reference: Reference) -> Entry:
            def read(_: Cancellation) -> SourceImage:
                from clawtree.actors.sandbox.images.sources.registry import read_registry  # It is slow to import.

                return read_registry(reference, platform, self._settings)

            return await _unpack_image(await in_own_thread(read), key, cache, lease)

        async def fetch() -> Entry:
            path = archive_path(name)
            if path is None:
                return await from_any_mirror(name, self._settings.images.mirrors, pull)
            return await _unpack_image(await in_own_thread(lambda _: read_archive(path, platform)), key, cache, lease)

        return await cache.get(lease, key, fetch)

    async def run(self, parent: Entry, step: Step, key: str, folder: Path) -> StepResult:
        cache_folder = folder.parents[1]
        printed = bytearray()

        def keep(output: bytes) -> None:
            printed.extend(output)
            del printed[:-KEPT_OUTPUT_BYTES]

        result = await build_step.run_step(
            build_step.Step(
                layers=[cache_folder / path for path in parent.data["layers"]],
                into=folder / "layer",
                argv=step.argv,
                env=step.variables,
                user=step.user,
                workdir=step.workdir,
                mounts=step.readonly,
                caches=step.writable,
                network=Network(public=step.network),
                timeout_s=step.timeout_s,
                on_output=keep,
            ),
            step_settings(self._settings),
        )
        ending = result.exit
        output = printed.decode(errors="replace") or ending.stderr
        if ending.limit:
            return StepResult(TIMED_OUT if ending.limit == "time" else f"reached its {ending.limit} limit", output)
        if ending.code:
            return StepResult(f"exited with {ending.code}", output)
        if not step.kept:
            return StepResult("", output)
        data = {"id": key, "layers": [str(layer.relative_to(cache_folder)) for layer in result.layers]}
        return StepResult("", output, Entry(key, data, await in_own_thread(lambda _: _size(folder)), parent.key))

    async def is_whole(self, entry: Entry, folder: Path) -> bool:
        return folder.exists()

    async def remove(self, key: str, folder: Path) -> None:
        await in_own_thread(lambda _: _remove(folder))


async def _empty_image(cache: Cache) -> Entry:
    layer = cache.folder_of(SCRATCH) / "layer"
    await in_own_thread(lambda _: _run_tool(["mkdir", "-m", "755", str(layer)]))
    return Entry(SCRATCH, {"id": SCRATCH, "config": {}, "layers": [str(layer.relative_to(cache.folder))]})


async def _unpack_image(image: SourceImage, key: str, cache: Cache, lease: Lease) -> Entry:
    """Unpack the layers that the cache lacks, and return the image's own entry, which only names them."""
    if not image.layers:
        empty = await cache.get(lease, SCRATCH, functools.partial(_empty_image, cache))
        return Entry(key, {**empty.data, "config": image.config}, parent=SCRATCH)
    if not await in_own_thread(lambda _: _can_stack(cache.folder_of(key))):
        return await _unpack_flat(image, key, cache)
    slots = asyncio.Semaphore(PARALLEL_LAYERS)

    async def get(layer: Layer, own_key: str, parent: str) -> None:
        async def make() -> Entry:
            size = await in_own_thread(functools.partial(_unpack, [layer], "stacked", cache.folder_of(own_key)))
            return Entry(own_key, {}, size, parent)

        async with slots:
            await cache.get(lease, own_key, make)

    keys = [""]
    try:
        async with asyncio.TaskGroup() as layers:
            for layer in image.layers:
                keys.append(key_of("layer", keys[-1], layer.diff_id))
                layers.create_task(get(layer, keys[-1], keys[-2]))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    paths = [str(cache.folder_of(each).relative_to(cache.folder) / "layer") for each in keys[1:]]
    return Entry(key, {"id": keys[-1], "config": image.config, "layers": paths}, parent=keys[-1])


async def _unpack_flat(image: SourceImage, key: str, cache: Cache) -> Entry:
    """Unpack all of an image into one folder, which it shares with no other."""
    folder = cache.folder_of(key)
    size = await in_own_thread(functools.partial(_unpack, image.layers, "flat", folder))
    paths = [str(folder.relative_to(cache.folder) / "layer")]
    return Entry(key, {"id": image.id, "config": image.config, "layers": paths}, size)


def _can_stack(folder: Path) -> bool:
    """Return whether a folder's disk can hold whiteouts. A container's own root, being an overlay, cannot."""
    probe = folder / "whiteout"
    try:
        os.setxattr(folder, "user.clawtree", b"")
        os.mknod(probe, stat.S_IFCHR, 0)
    except OSError:
        return False
    probe.unlink()
    return True


def _unpack(layers: Sequence[Layer], form: str, folder: Path, cancellation: Cancellation) -> int:
    """Unpack layers into an entry's folder as they arrive, and return its size."""
    for layer in layers:
        _unpack_layer(layer, form, folder, cancellation)
    return _size(folder)


def _unpack_layer(layer: Layer, form: str, folder: Path, cancellation: Cancellation) -> None:
    program = [PYTHON, "-I", "-S", "-X", "utf8", "-c", Path(unpacker.__file__).read_text()]
    command = as_image_root([*program, str(folder / "layer"), str(id_map().size), form])
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=errors, env={})
        assert process.stdin
        try:
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.writelines(cancellation.checking(layer.chunks()))
        finally:
            process.wait()
        if process.returncode:
            errors.seek(0)
            reason = errors.read().strip().rpartition("\n")[2][:300]
            raise FetchFailed(f"its layer {layer.diff_id} could not be unpacked in {folder}: {reason}", STEP_FAILED)


def _size(folder: Path) -> int:
    return int(_run_tool(["du", "--summarize", "--block-size=1", str(folder)]).split()[0])


def _remove(folder: Path) -> None:
    with suppress(OSError):
        return folder.rmdir()
    _run_tool(["rm", "-rf", str(folder)])


def _run_tool(argv: Sequence[str]) -> str:
    result = subprocess.run(as_image_root(argv), capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        raise OSError(result.stderr.strip()[-300:])
    return result.stdout
