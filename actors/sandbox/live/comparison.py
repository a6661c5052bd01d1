"""Comparing a live container with its image. Nothing runs in it for that, and nothing in it changes."""

import posixpath
from collections.abc import Sequence

from clawtree.actors.sandbox.live.inside.private import STORE
from clawtree.actors.sandbox.live.started import Started
from clawtree.core.sandboxing import File, Files


async def list_changes(started: Started) -> list[str]:
    """Return the paths that were written or removed, as `ChangedPaths` holds them."""
    damage = started.container.damage
    changes = {path for path in await started.changes() if not f"{path}/".startswith(f"{STORE}/")}
    started.container.damage = damage  # A listing that fails must not keep a checker from running.
    return sorted(changes - set(map(posixpath.dirname, changes)))


async def compare_with_image(started: Started, paths: Sequence[str], max_bytes: int) -> tuple[Files, Files, list[str]]:
    """Do as `Sandboxes.compare` describes."""
    now, left_out = await started.container.read(paths, max_bytes, follow=False, recursive=False)
    folders = {path for path, file in now.items() if file is None}
    originals = await started.originals([path for path in paths if path not in folders and path not in left_out])
    before: dict[str, File] = {}
    bytes_left = max_bytes
    files = {path: file for path, file in originals.items() if file}
    for path, file in sorted(files.items(), key=lambda item: len(item[1].data)):
        bytes_left -= len(file.data)
        if bytes_left >= 0:
            before[path] = file
        else:
            left_out.append(path)
    return before, {path: file for path, file in now.items() if file}, left_out
