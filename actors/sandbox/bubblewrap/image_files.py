"""Work on files that have an image's owners. It is done by other programs, under `as_image_root`."""

import asyncio
import marshal
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from clawtree.actors.runtime import temp_folders
from clawtree.actors.sandbox import scratch
from clawtree.actors.sandbox.bubblewrap.ids import as_image_root, id_map, keeper_command
from clawtree.actors.sandbox.bubblewrap.layout import drops_root
from clawtree.actors.sandbox.limits import disk_usage
from clawtree.actors.sandbox.limits.disk_usage import ENDLESS, Space
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import File, Files

MAX_ORIGINAL_BYTES = 512 << 20


def write(folder: Path, files: Files) -> None:
    """Make a folder with these files in it, as the image's root's own. This blocks."""
    scratch.write_files(folder, files)
    if drops_root():  # `scratch` has given them to the user of fresh roots.
        for path in (folder, *folder.rglob("*")):
            id_map().give_to_root(path)


async def move(folder: Path, path: Path) -> None:
    """Move a folder within its file system."""
    try:
        folder.rename(path)
    except PermissionError:
        await _run(["mv", "--no-target-directory", "--", str(folder), str(path)])


async def copy(layers: Sequence[Path], path: str, into: Path) -> None:
    """Fill a folder with what an image has at a path."""
    await _ask("copy", layers, path, str(into))


async def fill_if_empty(layers: Sequence[Path], path: str, into: Path) -> None:
    """Do as `copy`, if the image has a folder at the path and `into` is empty."""
    await _ask("fill_if_empty", layers, path, str(into))


async def read(layers: Sequence[Path], paths: Iterable[str]) -> Files:
    """Return an image's files at and below absolute paths. No link is followed."""
    paths = list(paths)
    found = await _ask("read", layers, paths, MAX_ORIGINAL_BYTES) if paths else {}
    return {path: fields and File(*fields) for path, fields in found.items()}


async def changes(layers: Sequence[Path], upper: Path, copied_at_ns: int) -> list[str]:
    """Return the paths in which a container differs from its image. `copied_at_ns` is 0 if `upper` is an overlay's."""
    return list(await _ask("changes", layers, str(upper), copied_at_ns))


def measure(folder: Path, processes: Sequence[Path] = (), ceiling: Space = ENDLESS) -> Space:
    """Do as `disk_usage.measure`, also in the private folders of subordinate ids. This blocks."""
    with suppress(PermissionError):
        return disk_usage.measure(folder, processes, ceiling, strict=bool(id_map().programs))
    argv = as_image_root(["find", str(folder), "-mindepth", "1", "-printf", r"%i %b\n"])
    listing = subprocess.run(argv, capture_output=True, check=False).stdout.splitlines()
    blocks = sum(int(line.split()[1]) for line in set(listing))
    return Space(blocks * 512, len(listing)).plus(disk_usage.measure_deleted(processes))


def remove(folder: Path) -> None:
    """Remove a folder, whichever of an image's users own its content. This blocks."""
    temp_folders.remove(folder)
    if folder.exists():
        subprocess.run(as_image_root(["rm", "-rf", "--", str(folder)]), stderr=subprocess.DEVNULL, check=False)


async def _ask(task: str, layers: Sequence[Path], *arguments: Any) -> Any:
    order = marshal.dumps((task, list(map(str, layers)), *arguments), 2)
    return marshal.loads(await _run(keeper_command("layers"), order))


async def _run(argv: Sequence[str], stdin: bytes = b"") -> bytes:
    result = await asyncio.to_thread(subprocess.run, as_image_root(argv), input=stdin, capture_output=True, check=False)
    if result.returncode:
        cause = result.stderr.decode(errors="replace").strip()[-300:]
        raise Fault("sandbox", f"its image's files could not be reached: {cause}")
    return result.stdout
