"""Checksums of large files: XXH3, several files at once, so that the disk sets the pace."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import xxhash

THREADS = 8
BLOCK_BYTES = 1 << 20

FileSums = dict[str, str]
"""Each file's XXH3-128 in hexadecimal, by its path within a folder."""


def file_names(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*")) if path.is_file()]


def checksum_files(folder: Path, names: Iterable[str]) -> FileSums:
    names = list(names)
    threads = ThreadPoolExecutor(THREADS)
    try:
        return dict(zip(names, threads.map(_checksum_file, [folder / name for name in names]), strict=True))
    finally:
        threads.shutdown(cancel_futures=True)


def checksum_text(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(text.encode())


def changed_files(expected: Mapping[str, str], found: Mapping[str, str]) -> list[str]:
    return [name for name, checksum in expected.items() if found.get(name) != checksum]


def _checksum_file(path: Path) -> str:
    digest = xxhash.xxh3_128()
    block = memoryview(bytearray(BLOCK_BYTES))
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(block):
            digest.update(block[:size])
    return digest.hexdigest()
