"""Turning a grounding request into the tokens and pixels that the model's own processor would give.

The chat template and the image placeholders are the proxy's. Unlike the proxy, this does not escape control tokens:
a profile's prompt is trusted, and may spell them, as in `<|box_start|>`.
"""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from clawtree.core.errors import InputError, require
from clawtree.core.records.image_layout import (
    GRID_FAMILIES,
    SQUARE_FAMILIES,
    ImageLayout,
    image_layout,
    image_processor_config,
)
from clawtree.core.records.messages import Message
from clawtree.core.records.tokens import Ints, ints
from clawtree.core.storage.images import data_url, from_data_url
from clawtree.grounding.inference.chat_model import Messages
from clawtree.grounding.profile import GroundingProfile
from clawtree.gui_agent.coordinates import Size
from clawtree.proxy.rendering.images import ImageProcessor, Prompt

_USE_ENDPOINT = "serve the model with `vllm serve`, and give its address as --endpoint"
_PROCESSOR_DEFAULTS = dict.fromkeys(("do_resize", "do_rescale", "do_normalize", "do_convert_rgb"), True)


def pinned_layout(folder: Path, profile: GroundingProfile) -> ImageLayout:
    """Return the model's image layout under the profile's pixel limits. Refuse what the engines cannot honour."""
    layout = image_layout(folder)
    if layout is None:
        families = ", ".join([*GRID_FAMILIES, *SQUARE_FAMILIES])
        raise InputError(f"Clawtree's engines show images only to models of the types {families}; {_USE_ENDPOINT}")
    own = _PROCESSOR_DEFAULTS | image_processor_config(folder)
    options = dict(profile.processor)
    size = options.pop("size", {})
    require(isinstance(size, dict), "`processor.size` is no table; give its longest_edge and shortest_edge")
    if layout.square:
        splits = options.pop("do_image_splitting", own.get("do_image_splitting", True))
        require(
            not splits,
            "Clawtree's engines do not split an image into tiles; "
            f"add `processor: {{do_image_splitting: false}}` to the profile, or {_USE_ENDPOINT}",
        )
    else:
        # With the model's own limits, a screenshot that the profile has resized would be resized a second time.
        limits = profile.coordinates.resize or layout
        layout = replace(
            layout,
            min_pixels=options.pop("min_pixels", size.get("shortest_edge", limits.min_pixels)),
            max_pixels=options.pop("max_pixels", size.get("longest_edge", limits.max_pixels)),
        )
    for key, value in options.items():
        require(own.get(key) == value, f"Clawtree's engines cannot apply `processor.{key}`; {_USE_ENDPOINT}")
    return layout


class PromptBuilder:
    """The prompts of one model under one profile."""

    def __init__(self, folder: Path, profile: GroundingProfile) -> None:
        from clawtree.proxy.rendering.family_renderer import load_renderer

        self.layout = pinned_layout(folder, profile)
        self._renderer = load_renderer(folder, str(folder), "template")
        self.stop_tokens = self._renderer.stop_tokens
        self._images = ImageProcessor(self.layout, self._renderer.tokenizer)
        size = profile.processor.get("size") or image_processor_config(folder).get("size") or {}
        self._longest_edge: int | None = size.get("longest_edge") if self.layout.square else None

    def build(self, messages: Messages) -> Prompt:
        """Return the prompt of messages in OpenAI's form. Raises `ApiError` for an image that no model can take."""
        turns: list[Any] = []
        urls = []
        for message in messages:
            content = message["content"]
            if isinstance(content, str):
                content = [{"type": "text", "text": content}]
            parts = []
            for part in content:
                if part["type"] == "image_url":
                    urls.append(self._prescaled(part["image_url"]["url"]))
                    parts.append({"type": "image"})
                else:
                    parts.append(part)
            turns.append({"role": message["role"], "content": parts})

        text = self._renderer.template(turns)
        tokenizer = self._renderer.tokenizer
        has_bos = bool(tokenizer.bos_token) and text.startswith(tokenizer.bos_token)
        rendered = ints(tokenizer.encode(text, add_special_tokens=not has_bos))
        prompt = Prompt()
        self._images.extend(prompt, rendered, [Message("user", images=urls)], None)
        return prompt

    def decode(self, reply: Ints) -> str:
        return self._renderer.tokenizer.decode(reply.tolist(), skip_special_tokens=True)

    def _prescaled(self, url: str) -> str:
        """Scale an image as SmolVLM's processor does before it makes the square. One step would give other pixels."""
        if not self._longest_edge:
            return url
        file = io.BytesIO()
        with Image.open(io.BytesIO(from_data_url(url) or b"")) as image:
            scaled = image.resize(_with_longest_edge(image.size, self._longest_edge), Image.Resampling.LANCZOS)
        scaled.save(file, "PNG", compress_level=1)
        return data_url(file.getvalue())


def _with_longest_edge(size: Size, edge: int) -> Size:
    """Return a size of the same shape whose longer side is `edge`, and whose shorter side is even."""
    width, height = size
    aspect = width / height
    if width >= height:
        shorter = int(edge / aspect)
        return edge, max(shorter + shorter % 2, 1)
    shorter = int(edge * aspect)
    return max(shorter + shorter % 2, 1), edge
