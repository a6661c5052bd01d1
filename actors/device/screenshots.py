"""Checking that a screenshot is a whole PNG, without decoding its pixels."""

import io

from PIL import Image

from clawtree.core.errors import Fault


def png_size(data: bytes) -> tuple[int, int]:
    """Return a screenshot's width and height. Anything but a whole PNG is a `Fault`."""
    try:
        with Image.open(io.BytesIO(data), formats=["PNG"]) as image:
            image.verify()
            return image.size
    except (OSError, SyntaxError, ValueError, IndexError, Image.DecompressionBombError):  # IndexError: no pixel data.
        problem = f"the screenshot is no PNG, or is cut short or damaged: its {len(data)} bytes begin with"
        raise Fault("device", f"{problem} {data[:80]!r}") from None
