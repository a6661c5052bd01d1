"""Image features, computed once on a node: engines, learners and later runs find them in a shared folder."""

import os
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from clawtree.core.errors import require
from clawtree.core.records.rollout import Media
from clawtree.core.storage.disk import cache_folder, write_shared
from clawtree.core.vision import image_layout
from clawtree.trainer.model.loading import ImageEmbeddings
from clawtree.trainer.model.vision_encoder import VisionEncoder

MEMORY_BYTES = 256 << 20
DISK_BYTES = 8 << 30


class ImageFeatures:
    """The least recently used go first. A folder that cannot be written only costs time."""

    def __init__(self, source: str | Path, dtype: str, device: str, disk_bytes: int = DISK_BYTES) -> None:
        self.computed = 0
        """Runs of the tower so far."""
        self._source = Path(source)
        self._tower = VisionEncoder(self._source, dtype, device)
        self._folder = cache_folder() / "features"
        self._disk_bytes = disk_bytes
        self._written = disk_bytes
        self._held: OrderedDict[str, Tensor] = OrderedDict()

    def at(self, rows: np.ndarray, media: Sequence[Media], images: Mapping[str, bytes]) -> ImageEmbeddings | None:
        """For those of `rows`, which ascend, that are placeholders."""
        bounds = np.searchsorted(rows, [[each.start, each.start + each.length] for each in media]).reshape(-1, 2)
        seen = [(each, np.arange(*span)) for each, span in zip(media, bounds, strict=True) if span[0] < span[1]]
        if not seen:
            return None
        features = [self.of(each, images[each.hash])[:, rows[places] - each.start] for each, places in seen]
        return ImageEmbeddings(
            torch.from_numpy(np.concatenate([places for _, places in seen])), torch.cat(features, dim=1)
        )

    def of(self, media: Media, data: bytes) -> Tensor:
        key = f"{media.hash}-{media.length}-{media.columns}"
        if key not in self._held:
            require(image_layout(self._source), f"{self._source} reads only text, and was given an image")
            self._held[key] = self._stored(self._folder / f"{self._tower.digest}-{key}.safetensors", media, data)
            while len(self._held) > 1 and sum(each.nbytes for each in self._held.values()) > MEMORY_BYTES:
                self._held.popitem(last=False)
        self._held.move_to_end(key)
        return self._held[key]

    def _stored(self, path: Path, media: Media, data: bytes) -> Tensor:
        with suppress(OSError, SafetensorError):
            features = load(path.read_bytes())["features"]
            os.utime(path)
            return features
        self.computed += 1
        features = self._tower.features(media, data).cpu()
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._make_room(features.nbytes)
            write_shared(path, save({"features": features}))
        return features

    def _make_room(self, size: int) -> None:
        """The folder is measured whenever this process has written a twentieth of its limit."""
        self._written += size
        if self._written < self._disk_bytes // 20:
            return
        self._written, room, files = 0, self._disk_bytes - size, []
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                files.append((path.stat(), path))
        for stat, path in sorted(files, key=lambda each: -each[0].st_mtime_ns):
            if (room := room - stat.st_size) < 0:
                path.unlink(missing_ok=True)
