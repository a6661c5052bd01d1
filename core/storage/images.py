"""A run's images, which are named by the hash of their file and stored once."""

import base64
import binascii
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import sync, write_shared

FOLDER = "rollouts/images"


def image_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def data_url(data: bytes) -> str:
    kind = "jpeg" if data.startswith(b"\xff\xd8") else "png"
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def from_data_url(url: str) -> bytes | None:
    """Return the bytes of a base64 data URL, or `None` for any other URL. Nothing is ever downloaded."""
    head, _, payload = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        return None
    try:
        return base64.b64decode(payload)
    except (binascii.Error, ValueError):
        return None


def store_images(run_dir: Path, images: Mapping[str, bytes]) -> None:
    """Write the images that are new, and return once they are on the disk."""
    for name, data in images.items():
        if not (path := _path(run_dir, name)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_shared(path, data)
            sync(path.parent)


def read_image(run_dir: Path, name: str) -> bytes:
    path = _path(run_dir, name)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); restore it") from None
    require(image_hash(data) == name, f"{path} is damaged; restore it")
    return data


def _path(run_dir: Path, name: str) -> Path:
    require(re.fullmatch("[0-9a-f]{32}", name), f"{name[:40]!r} is not an image's hash; give one from a rollout")
    return run_dir / FOLDER / name[:2] / name
