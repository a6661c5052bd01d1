"""The frozen vision encoder of a vision-language model: from an image file to the features of its tokens."""

import hashlib
import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate import init_empty_weights
from torch import Tensor

from clawtree.core.errors import require
from clawtree.core.records.image_layout import image_layout, image_processor_config
from clawtree.core.records.rollout import Media
from clawtree.trainer.model.loading import VISION_ENCODER_PARTS
from clawtree.trainer.model.tensor_files import open_tensors


def frozen_tensors(source: Path) -> Iterator[tuple[str, Tensor]]:
    """Yield the vision encoder's weights, as the files have them. A model that is shown no images has none."""
    if image_layout(source):
        with open_tensors(source, "model") as stored:
            yield from ((name, stored[name][...]) for name in sorted(stored) if _is_in_encoder(name))


class VisionEncoder:
    """A model's vision tower and projector, which are loaded for the first image."""

    def __init__(self, source: Path, dtype: str, device: str) -> None:
        self._source = source
        self._dtype = getattr(torch, dtype)
        self.device = device

    @cached_property
    def digest(self) -> str:
        """A hash of all that decides the features. Fine-tuning leaves it as it is."""
        processor = image_processor_config(self._source) | {"do_image_splitting": False}
        digest = hashlib.sha256(f"{json.dumps(processor, sort_keys=True)}{self._dtype}{self.device}".encode())
        digest.update(transformers.__version__.encode())
        for name, tensor in frozen_tensors(self._source):
            digest.update(name.encode())
            digest.update(tensor.contiguous().view(torch.uint8).numpy().data)
        return digest.hexdigest()[:32]

    @torch.no_grad()
    def features(self, media: Media, data: bytes) -> Tensor:
        """Return an image's features, shaped [inputs, tokens, width].

        The first input is the embeddings. Any others are added behind each of the text model's first layers.
        """
        inputs = {name: value.to(self.device) for name, value in self._inputs(media, data).items()}
        with torch.autocast(self.device, enabled=False):
            output = self._model.get_image_features(**inputs, return_dict=True)
        features = torch.stack([each[0] for each in [output.pooler_output, *(output.get("deepstack_features") or [])]])
        require(
            features.shape[1] == media.length,
            f"{self._source} makes {features.shape[1]} tokens of an image where its files promise {media.length}; "
            "restore its config.json and preprocessor_config.json",
        )
        return features

    def _inputs(self, media: Media, data: bytes) -> dict[str, Tensor]:
        layout = image_layout(self._source)
        assert layout is not None
        image = layout.scaled(media, data)
        options = {"do_resize": False, "return_tensors": "pt"}
        if layout.square:
            return dict(self._processor([[image]], do_image_splitting=False, **options))
        return dict(self._processor([image], **options))

    @cached_property
    def _processor(self) -> Any:
        return transformers.AutoImageProcessor.from_pretrained(self._source, backend="pil")

    @cached_property
    def _model(self) -> Any:
        with init_empty_weights():
            config = transformers.AutoConfig.from_pretrained(self._source)
            model = transformers.AutoModelForImageTextToText.from_config(config, dtype=self._dtype).base_model
        for name, _ in list(model.named_children()):
            if name not in VISION_ENCODER_PARTS:
                delattr(model, name)
        tensors = {name.removeprefix("model."): each.to(self._dtype) for name, each in frozen_tensors(self._source)}
        missing = model.load_state_dict(tensors, strict=False, assign=True).missing_keys
        require(not missing, f"{self._source} has no weight {next(iter(missing), '')}; restore it")
        return model.to(self.device).eval().requires_grad_(False)


def _is_in_encoder(name: str) -> bool:
    return name.removeprefix("model.").partition(".")[0] in VISION_ENCODER_PARTS
