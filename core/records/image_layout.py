"""Where a vision-language model puts an image among its tokens, and at which positions."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from clawtree.core.records.rollout import Media
from clawtree.core.records.tokens import Ints, common_prefix
from clawtree.core.storage.disk import read_model_json

if TYPE_CHECKING:
    from PIL.Image import Image

SQUARE_FAMILIES = ("idefics3", "smolvlm")
"""Model families that scale every image to one square, whose tokens take positions like any other."""
GRID_FAMILIES = ("qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe")
"""Model families that keep an image's shape, and give each of its tokens a row and a column."""


@dataclass(frozen=True)
class ImageLayout:
    """How one model turns an image into placeholder tokens."""

    token: int
    """The id of the placeholder token."""
    cell: int
    """The side of one token, in pixels."""
    square: int = 0
    """The side of the square in tokens, or 0 for a family that keeps an image's shape."""
    min_pixels: int = 0
    max_pixels: int = 0
    margin: int = 0
    """Pixels past the square's last whole token, which the model was trained to be given."""

    @property
    def side(self) -> int:
        """The side of the square, in pixels."""
        return self.square * self.cell + self.margin

    def place(self, name: str, start: int, width: int, height: int, max_pixels: int | None = None) -> Media:
        """Return the tokens that an image of this size takes, from the index `start` on."""
        if self.square:
            return Media(name, start, self.square**2)
        most = min(max(max_pixels or self.max_pixels, 2 * self.min_pixels), self.max_pixels)
        width, height = fit_to_grid(width, height, self.cell, self.min_pixels, most)
        return Media(name, start, width * height // self.cell**2, width // self.cell)

    def scaled(self, media: Media, data: bytes) -> "Image":
        """Return the pixels that the model sees. Libraries scale differently, so no engine is left to do it."""
        from PIL import Image

        size = self.side, self.side
        if media.columns:
            size = media.columns * self.cell, media.length // media.columns * self.cell
        method = Image.Resampling.LANCZOS if self.square else Image.Resampling.BICUBIC
        with Image.open(io.BytesIO(data)) as image:
            opaque = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return opaque.convert("RGB").resize(size, method)


def image_layout(folder: Path) -> ImageLayout | None:
    """Return the layout of the model in `folder`, or `None` for a model that is shown no images."""
    config = read_model_json(folder / "config.json")
    processor = image_processor_config(folder)
    if not (processor and "vision_config" in config):
        return None
    encoder = config["vision_config"]
    if config.get("model_type") in SQUARE_FAMILIES:
        cell = encoder.get("patch_size", 32) * config.get("scale_factor", 2)
        square, margin = divmod(encoder.get("image_size", 224), cell)
        return ImageLayout(config["image_token_id"], cell, square, margin=margin)
    if config.get("model_type") not in GRID_FAMILIES:
        return None
    size = processor.get("size") or {}
    return ImageLayout(
        config["image_token_id"],
        cell=processor.get("patch_size", 14) * processor.get("merge_size", 2),
        min_pixels=processor.get("min_pixels") or size.get("shortest_edge") or 56 * 56,
        max_pixels=processor.get("max_pixels") or size.get("longest_edge") or 28 * 28 * 1280,
    )


def image_processor_config(folder: Path) -> dict[str, Any]:
    nested = read_model_json(folder / "processor_config.json").get("image_processor")
    return nested or read_model_json(folder / "preprocessor_config.json")


def fit_to_grid(width: int, height: int, cell: int, min_pixels: int, max_pixels: int) -> tuple[int, int]:
    """Return the nearest size in whole cells whose area lies within the limits."""
    across = max(round(width / cell), 1)
    down = max(round(height / cell), 1)
    if across * down * cell**2 > max_pixels:
        shrink = math.sqrt(width * height / max_pixels)
        across = max(math.floor(width / shrink / cell), 1)
        down = max(math.floor(height / shrink / cell), 1)
    elif across * down * cell**2 < min_pixels:
        grow = math.sqrt(min_pixels / (width * height))
        across = math.ceil(width * grow / cell)
        down = math.ceil(height * grow / cell)
    return across * cell, down * cell


def rotary_positions(media: Sequence[Media], start: int, stop: int) -> np.ndarray:
    """Return the M-RoPE positions (time, row, column) of the tokens from `start` to `stop`, as [3, tokens].

    `media` holds all images of the context. Text counts up on all three axes. An image takes one time, and the text
    after it goes on from its longer side. For one text token, an image of 2 by 2, and one more text token:

        time    0  1 1 1 1  3
        row     0  1 1 2 2  3
        column  0  1 2 1 2  3
    """
    index = np.arange(start, stop)
    positions = np.tile(index, (3, 1))
    saved = 0  # How far positions lag behind token indices, after the images so far.
    for each in media:
        if each.columns:
            inside = (index >= each.start) & (index < each.start + each.length)
            row, column = np.divmod(index[inside] - each.start, each.columns)
            positions[:, inside] = each.start - saved + np.stack([0 * row, row, column])
            gain = each.length - max(each.columns, each.length // each.columns)
            positions[:, index >= each.start + each.length] -= gain
            saved += gain
    return positions


def shared_prefix(a: Ints, media_a: Sequence[Media], b: Ints, media_b: Sequence[Media]) -> int:
    """Return the length of the common prefix. Placeholders are equal only if they stand for the same image."""
    length = common_prefix(a, b)
    for pair in zip_longest(media_a, media_b):
        if pair[0] != pair[1]:
            return min(length, *(each.start for each in pair if each))
    return length
