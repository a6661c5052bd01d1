"""Image features, computed once on a node: engines, learners and later runs find them in a shared folder."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from cachetools import LRUCache
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from clawtree.core.errors import require
from clawtree.core.records.image_layout import image_layout
from clawtree.core.records.rollout import Media
from clawtree.core.storage.disk import cache_folder, write_shared
from clawtree.trainer.model.loading import ImageEmbeddings
from clawtree.trainer.model.vision_encoder import VisionEncoder

MEMORY_BYTES = 256 << 20
DISK_BYTES = 8 << 30


class ImageFeatures:
    """A cache of the vision encoder's outputs, in memory and on disk.

    The least recently used are evicted first. A folder that cannot be written only costs time.
    """

    def __init__(self, source: str | Path, dtype: str, device: str, disk_bytes: int = DISK_BYTES) -> None:
        self.computed = 0
        """The number of images that the encoder has run on."""
        self._source = Path(source)
        self._encoder = VisionEncoder(self._source, dtype, device)
        self._folder = cache_folder() / "features"
        self._disk_bytes = disk_bytes
        self._written = disk_bytes
        # An image that is larger than the whole cache is kept too, alone.
        self._in_memory: LRUCache[str, Tensor] = LRUCache(MEMORY_BYTES, lambda each: min(each.nbytes, MEMORY_BYTES))

    def at(self, rows: np.ndarray, media: Sequence[Media], images: Mapping[str, bytes]) -> ImageEmbeddings | None:
        """Return the features of those `rows` that are image placeholders. `rows` must ascend."""
        bounds = np.searchsorted(rows, [[each.start, each.start + each.length] for each in media]).reshape(-1, 2)
        seen = [(each, np.arange(*span)) for each, span in zip(media, bounds, strict=True) if span[0] < span[1]]
        if not seen:
            return None
        features = [self.of(each, images[each.hash])[:, rows[places] - each.start] for each, places in seen]
        return ImageEmbeddings(
            torch.from_numpy(np.concatenate([places for _, places in seen])), torch.cat(features, dim=1)
        )

    def of(self, media: Media, data: bytes) -> Tensor:
        """Return one image's features, shaped as `VisionEncoder.features` gives them."""
        key = f"{media.hash}-{media.length}-{media.columns}"
        if key not in self._in_memory:
            require(image_layout(self._source), f"{self._source} reads only text, and was given an image")
            path = self._folder / f"{self._encoder.digest}-{key}.safetensors"
            self._in_memory[key] = self._read_or_compute(path, media, data)
        return self._in_memory[key]

    def _read_or_compute(self, path: Path, media: Media, data: bytes) -> Tensor:
        with suppress(OSError, SafetensorError):
            features = load(path.read_bytes())["features"]
            os.utime(path)
            return features
        self.computed += 1
        features = self._encoder.features(media, data).cpu()
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._make_room(features.nbytes)
            write_shared(path, save({"features": features}))
        return features

    def _make_room(self, size: int) -> None:
        """Delete the oldest files until `size` more bytes fit.

        The folder is measured only when this process has written a twentieth of its limit.
        """
        self._written += size
        if self._written < self._disk_bytes // 20:
            return
        self._written = 0
        room = self._disk_bytes - size
        files = []
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                files.append((path.stat(), path))
        for stat, path in sorted(files, key=lambda each: -each[0].st_mtime_ns):
            room -= stat.st_size
            if room < 0:
                path.unlink(missing_ok=True)
