"""A screenshot's pixels, resized for a model or cropped for a comparison."""

import io

from PIL import Image

from clawtree.gui_agent.coordinates import Size


def png_of(image: Image.Image, size: Size) -> bytes:
    file = io.BytesIO()
    image.convert("RGB").resize(size, Image.Resampling.BICUBIC).save(file, "PNG", compress_level=1)
    return file.getvalue()


def below_status_bar(png: bytes, status_bar: int) -> Image.Image:
    """At least one row is left."""
    image = Image.open(io.BytesIO(png))
    return image.crop((0, min(status_bar, image.height - 1), *image.size)).convert("RGB")
