"""A conversation's images: in its messages, or in a column with `<image>` or an empty block in the place of each."""

from pathlib import Path
from typing import Any

from clawtree.core.errors import InputError, require
from clawtree.core.records.messages import IMAGE_NOTE
from clawtree.core.storage.images import data_url
from clawtree.jobs.sft.chat_messages import ImageBlock, Turn, content_of
from clawtree.proxy.dialects.fields import Json

PLACEHOLDER = "<image>"
MAX_IMAGE_MB = 32


def attach_images(row: Json, turns: list[Turn], folder: Path) -> None:
    """Give each message its images, as data URLs. Relative paths start at `folder`."""
    require(not (row.get("images") and row.get("image")), "it has both `images` and `image`")
    listed = row.get("images") or row.get("image") or []
    column = listed if isinstance(listed, list) else [listed]
    with_images = [turn for turn in turns if turn.message.role in ("user", "tool")]
    if column and not _open_places(with_images):
        _make_places(with_images, len(column))
    places = _open_places(with_images)
    require(places == len(column), f"`images` has {len(column)} images, and the messages have {places} places for one")
    waiting = iter(column)
    for turn in with_images:
        if any(isinstance(part, ImageBlock) for part in turn.parts):
            turn.message.content = content_of(turn.parts)
            for part in turn.parts:
                if isinstance(part, ImageBlock):
                    turn.message.images.append(_as_data_url(part.source or next(waiting), folder))
                else:  # The note of an image that was never shown keeps its place.
                    turn.message.images += [""] * part.count(IMAGE_NOTE)


def _open_places(turns: list[Turn]) -> int:
    """Count the image blocks that wait for an image of the row's column."""
    return sum(part == ImageBlock() for turn in turns for part in turn.parts)


def _make_places(turns: list[Turn], count: int) -> None:
    """Turn each placeholder into a block, as LLaMA-Factory does. Without any, the images come first, as in TRL."""
    for turn in turns:
        turn.parts = [piece for part in turn.parts for piece in _split(part)]
    if turns and not _open_places(turns):
        turns[0].parts[:0] = [ImageBlock()] * count


def _split(part: str | ImageBlock) -> list[str | ImageBlock]:
    if isinstance(part, ImageBlock) or PLACEHOLDER not in part:
        return [part]
    first, *rest = part.split(PLACEHOLDER)
    pieces: list[str | ImageBlock] = [first]
    for text in rest:
        pieces += [ImageBlock(), text]
    return [piece for piece in pieces if piece]


def _as_data_url(source: Any, folder: Path) -> str:
    """Read an image from a data URL, a path or bytes, alone or in the object of an API or of Hugging Face."""
    if isinstance(source, dict):
        if source.get("data"):
            return f"data:{source.get('media_type', '')};base64,{source['data']}"
        source = source.get("bytes") or source.get("url") or source.get("path")
    if isinstance(source, bytes):
        return data_url(source)
    require(isinstance(source, str) and source, "an image must be a path, a data URL, or bytes in Parquet")
    if source.startswith("data:"):
        return source
    require(
        not source.startswith(("http://", "https://")), f"the image {source[:80]} lies at a URL, and none is fetched"
    )
    path = folder / source.removeprefix("file://")
    try:
        require(path.is_file(), f"the image {source[:80]} is not in {folder}")
        require(path.stat().st_size <= MAX_IMAGE_MB << 20, f"the image {path} has over {MAX_IMAGE_MB} MB")
        return data_url(path.read_bytes())
    except OSError as error:
        raise InputError(f"the image {source[:80]} cannot be read: {error.strerror}") from None
