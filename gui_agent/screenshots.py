"""Operations on a screenshot's pixels: resizing for a model, cropping for a comparison, and blanking for a control."""

import functools
import io

from PIL import Image

from clawtree.core.devices import Screen
from clawtree.gui_agent.coordinates import Size


def png_of(image: Image.Image, size: Size) -> bytes:
    """Return the image as a PNG of the given size."""
    file = io.BytesIO()
    image.convert("RGB").resize(size, Image.Resampling.BICUBIC).save(file, "PNG", compress_level=1)
    return file.getvalue()


def below_status_bar(png: bytes, status_bar: int) -> Image.Image:
    """Decode a screenshot without its status bar. At least one row is left."""
    image = Image.open(io.BytesIO(png))
    return image.crop((0, min(status_bar, image.height - 1), *image.size)).convert("RGB")


def blanked(screen: Screen) -> Screen:
    """Return a white screen of the same size, with no state or app."""
    return Screen(_white_png(screen.width, screen.height), screen.width, screen.height)


@functools.lru_cache(maxsize=8)
def _white_png(width: int, height: int) -> bytes:
    file = io.BytesIO()
    Image.new("RGB", (width, height), "white").save(file, "PNG")
    return file.getvalue()
