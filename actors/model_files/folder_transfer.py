"""Carrying checkpoints between the run folder and learner nodes that do not see it."""

import asyncio
from pathlib import Path

from clawtree.actors.runtime import temp_folders
from clawtree.core.storage.checksums import FileSums, checksum_files, file_names

CHUNK_BYTES = 32 << 20
PARALLEL_FILES = 4


class Staging:
    """Access to one node's files, and a temporary folder there. All ranks on a node use the first one's folder."""

    _staged: Path | None = None

    async def sees(self, path: Path) -> bool:
        return path.exists()

    async def open_staging(self) -> Path:
        await self.clear_staging()
        self._staged = temp_folders.private_folder()
        return self._staged

    async def clear_staging(self) -> None:
        if self._staged:
            await asyncio.to_thread(temp_folders.remove, self._staged)
            self._staged = None

    async def list_files(self, folder: Path) -> list[str]:
        return file_names(folder)

    async def checksum_files(self, folder: Path, names: list[str]) -> FileSums:
        return await asyncio.to_thread(checksum_files, folder, names)

    async def read_chunk(self, path: Path, offset: int) -> bytes:
        return await asyncio.to_thread(read_chunk, path, offset)

    async def append_chunk(self, path: Path, data: bytes) -> None:
        await asyncio.to_thread(_append, path, data)


HERE = Staging()
"""This process's own node."""


async def copy_folder(source: Staging, folder: Path, target: Staging, into: Path) -> None:
    """Copy a folder from one node to another. A failure is raised only when nothing writes any more."""
    remaining = iter(await source.list_files(folder))

    async def work() -> None:
        for name in remaining:
            await _copy_file(source, folder / name, target, into / name)

    for outcome in await asyncio.gather(*(work() for _ in range(PARALLEL_FILES)), return_exceptions=True):
        if outcome is not None:
            raise outcome


async def _copy_file(source: Staging, path: Path, target: Staging, into: Path) -> None:
    offset = 0
    while True:
        data = await source.read_chunk(path, offset)
        await target.append_chunk(into, data)
        offset += len(data)
        if len(data) < CHUNK_BYTES:
            return


def read_chunk(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(CHUNK_BYTES)


def _append(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(data)
