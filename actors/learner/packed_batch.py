"""A batch on its way from the run folder to the ranks, which alone decode it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from clawtree.actors.buffer.training_groups import complete_group
from clawtree.core.records.outline import Outline, outline_of
from clawtree.core.records.rollout import Group
from clawtree.core.storage.images import read_image
from clawtree.core.storage.packing import record_of, rollout_from
from clawtree.core.storage.rollout_log import read_record


@dataclass(frozen=True)
class PackedBatch:
    """A step's groups as the log's records, with the images that the model saw."""

    outlines: Sequence[Sequence[Outline]]
    records: list[list[np.ndarray]]
    """The rollouts as the log encodes them, by group. They are arrays, which Ray shares on a node without a copy."""
    images: dict[str, bytes]

    @classmethod
    def read(cls, run_dir: Path, groups: Sequence[Sequence[Outline]]) -> Self:
        records = [[np.frombuffer(read_record(run_dir, outline), np.uint8) for outline in group] for group in groups]
        names = {name for group in groups for outline in group for name in outline.media}
        return cls(groups, records, {name: read_image(run_dir, name) for name in names})

    @classmethod
    def of(cls, groups: Sequence[Group]) -> Self:
        """Pack groups that are not in the log."""
        records = [[np.frombuffer(record_of(rollout), np.uint8) for rollout in group] for group in groups]
        images = {name: data for group in groups for rollout in group for name, data in rollout.images.items()}
        return cls([list(map(outline_of, group)) for group in groups], records, images)

    def unpack(self) -> list[Group]:
        groups = []
        for outlines, records in zip(self.outlines, self.records, strict=True):
            group = [rollout_from(record.data) for record in records]
            complete_group(group, outlines)
            for rollout, outline in zip(group, outlines, strict=True):
                rollout.images = {name: self.images[name] for name in outline.media}
            groups.append(group)
        return groups
