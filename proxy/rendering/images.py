"""Showing a request's images to the model: as markers in the text, and then as placeholder tokens."""

import io
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cachetools import LRUCache
from PIL import Image

from clawtree.core.errors import require
from clawtree.core.records.image_layout import ImageLayout
from clawtree.core.records.messages import IMAGE_NOTE, Message
from clawtree.core.records.rollout import Media
from clawtree.core.records.tokens import Ints, ints
from clawtree.core.storage.images import from_data_url, image_hash
from clawtree.proxy.chat import ApiError

MAX_PIXELS = 40_000_000
MAX_ASPECT = 200
REMEMBERED_SIZES = 100_000
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_SIZES_LOCK = threading.Lock()


@dataclass
class Prompt:
    """A prompt's tokens, the places of its images among them, and those images by hash."""

    tokens: Ints = field(default_factory=ints)
    media: list[Media] = field(default_factory=list)
    images: dict[str, bytes] = field(default_factory=dict)


class ImageProcessor:
    """Puts a request's images into its prompt, as the placeholder tokens of one vision-language model."""

    def __init__(self, layout: ImageLayout, tokenizer: Any) -> None:
        self._layout = layout
        self.token = layout.token
        self._sizes: LRUCache[str, tuple[int, int]] = LRUCache(REMEMBERED_SIZES)
        self.wants_parts = bool(layout.square)
        """Whether the chat template takes content only as a list of parts."""
        placeholder = tokenizer.convert_ids_to_tokens(layout.token)
        if layout.square:
            self.marker = placeholder
            around = "<fake_token_around_image>"
        else:
            self.marker = f"<|vision_start|>{placeholder}<|vision_end|>"
            around = ""
        whole = placeholder and (not around or around in tokenizer.get_vocab())
        require(whole, f"model={tokenizer.name_or_path} lacks its image tokens; restore its tokenizer")
        # The tag is one token for some of the family, and plain text for others.
        self._opening = ints(tokenizer.encode(f"{around}<global-img>", add_special_tokens=False) if around else ())

    def mark(self, content: str, message: Message) -> str:
        """Put the model's image marker in the place of each image's note, and of the line breaks around that note."""
        first, *rest = content.split(IMAGE_NOTE, len(message.images))
        rest += [""] * (len(message.images) - len(rest))
        for url, text in zip(message.images, rest, strict=True):
            if url.startswith("data:"):
                first = first.removesuffix("\n") + self.marker + text.removeprefix("\n")
            else:
                first += IMAGE_NOTE + text
        return first

    def parts(self, content: str) -> list[dict[str, str]]:
        """Split marked content into the typed parts that some templates need."""
        first, *rest = content.split(self.marker)
        parts = [{"type": "text", "text": first}] if first or not rest else []
        for text in rest:
            parts += [{"type": "image"}, {"type": "text", "text": text}]
        return parts

    def extend(self, prompt: Prompt, rendered: Ints, messages: Sequence[Message], max_pixels: int | None) -> None:
        """Add what was rendered from `messages`, with each marker's one placeholder made as many as its image takes."""
        urls = [url for message in messages for url in message.images if url.startswith("data:")]
        if rendered.count(self._layout.token) != len(urls):
            raise ApiError("invalid", "the model's chat template leaves out an image of these messages")
        start = 0
        for url in urls:
            at = rendered.index(self._layout.token, start)
            data = from_data_url(url) or b""
            name = image_hash(data)
            prompt.tokens += rendered[start:at] + self._opening
            media = self._layout.place(name, len(prompt.tokens), *self._size(name, data), max_pixels)
            prompt.tokens += ints([self._layout.token]) * media.length + self._opening[:1]
            prompt.media.append(media)
            prompt.images[name] = data
            start = at + 1
        prompt.tokens += rendered[start:]

    def measure(self, messages: Sequence[Message]) -> None:
        """Decode the images ahead of `extend`. It takes long for large ones, and may run in a thread."""
        for message in messages:
            for data in filter(None, map(from_data_url, message.images)):
                self._size(image_hash(data), data)

    def _size(self, name: str, data: bytes) -> tuple[int, int]:
        """Return an image's width and height, decoding it only the first time."""
        with _SIZES_LOCK:
            size = self._sizes.get(name)
        if size is None:
            size = _decoded_size(data)
            with _SIZES_LOCK:
                self._sizes[name] = size
        return size


def _decoded_size(data: bytes) -> tuple[int, int]:
    """Decode the whole image, since a broken file must be the request's error, and not the engine's fault."""
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_ASPECT * min(image.size):
                raise ValueError(f"{image.width}x{image.height} is too large or too narrow")
            image.load()
            return image.size
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "it is no PNG, JPEG, WebP or GIF" if isinstance(error, Image.UnidentifiedImageError) else error
        raise ApiError("invalid", f"an image cannot be read: {cause}") from None


def by_hash(message: Message, images: dict[str, bytes]) -> Message:
    """Return a message as it is stored, with hashes for its images, which go into `images`.

    An image that lies at a URL gets an empty hash.
    """
    if not message.images:
        return message
    found = list(map(from_data_url, message.images))
    names = [image_hash(data) if data else "" for data in found]
    images.update((name, data) for name, data in zip(names, found, strict=True) if data)
    return replace(message, images=names)
