"""Running a harness that was built for glibc on an image that has none, such as Alpine's."""

import os
from collections.abc import Sequence

from clawtree.actors.sandbox.live.container import LiveContainer
from clawtree.core.sandboxing import File

_LOADERS = {"x86_64": "/lib64/ld-linux-x86-64.so.2", "aarch64": "/lib/ld-linux-aarch64.so.1"}


async def lend_glibc(container: LiveContainer, python: Sequence[str]) -> None:
    """Link the node's loader and libraries at their usual paths, which musl ignores, if the image has no loader.

    `python` is the command that runs the node's Python in the container, for which they are mounted already.
    """
    loader_path = _LOADERS.get(os.uname().machine)
    if loader_path is None or await _exists(container, loader_path):
        return
    loader, _, search_path, program = python
    prefix = os.path.commonpath([loader, program]).removesuffix("/usr")
    links = {loader_path: loader} | {folder.removeprefix(prefix): folder for folder in search_path.split(":")}
    missing = {path: target for path, target in links.items() if not await _exists(container, path)}
    await container.write({path: File(target.encode(), link=True) for path, target in missing.items()})


async def _exists(container: LiveContainer, path: str) -> bool:
    return any(await container.read([path], max_bytes=0, follow=False, recursive=False))
