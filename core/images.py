"""Images are known by the hash of their file, and stored once."""

import base64
import binascii
import hashlib


def image_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def data_url(data: bytes) -> str:
    kind = "jpeg" if data.startswith(b"\xff\xd8") else "png"
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def from_data_url(url: str) -> bytes | None:
    """`None` for any other URL: nothing is ever downloaded."""
    head, _, payload = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        return None
    try:
        return base64.b64decode(payload)
    except (binascii.Error, ValueError):
        return None
