"""A draft's texts as the files of a folder."""

from collections.abc import Mapping
from pathlib import Path

from clawtree.core.sandboxing import File, Files


def as_files(texts: Mapping[str, str]) -> dict[str, File]:
    return {path: File(text.encode()) for path, text in texts.items()}


def write_files(folder: Path, files: Files) -> None:
    for name, file in files.items():
        path = folder / name
        if file is None:
            path.mkdir(parents=True, exist_ok=True)
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file.data)
        if file.executable:
            path.chmod(0o755)
