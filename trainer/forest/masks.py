"""Training on constrained replies: a forced token is no target, and any other is scored under its mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from clawtree.core.records.rollout import Call
from clawtree.core.records.token_masks import FORCED, allowed_tokens


@dataclass(frozen=True)
class TargetMasks:
    """The sets of tokens that a grammar allowed at each target."""

    table: list[bytes | None]
    """The distinct masks, compressed. The first is `None`, which stands for no mask."""
    indices: Tensor
    """One index into `table` per target."""

    def at(self, targets: np.ndarray | slice) -> "TargetMasks | None":
        """Return the masks of some targets, or `None` if none of them has one."""
        indices = self.indices[targets]
        return TargetMasks(self.table, indices) if indices.any() else None

    def forbidden(self, vocabulary: int, device: torch.device) -> Tensor:
        """Return which tokens each target could not have been, as [targets, vocabulary] booleans."""
        used, mask_of_target = self.indices.unique(return_inverse=True)
        rows = np.zeros((len(used), vocabulary), bool)
        for row, index in enumerate(used.tolist()):
            if mask := self.table[index]:
                rows[row] = ~allowed_tokens(mask, vocabulary)
        return torch.from_numpy(rows).to(device)[mask_of_target.to(device)]


def is_choice(call: Call) -> np.ndarray:
    """Return, for each reply token, whether the policy could have sampled another."""
    if call.masks is None:
        return np.ones(len(call.reply), bool)
    return np.asarray(call.masks.indices) != FORCED


def count_choices(call: Call) -> int:
    return len(call.reply) - _count_forced(call)


def masks_of(calls: Sequence[Call]) -> TargetMasks | None:
    """Merge the calls' masks, in the order of their targets."""
    if not any(call.masks for call in calls):
        return None
    table: dict[bytes | None, int] = {None: 0}
    indices = []
    for call in calls:
        if call.masks:
            merged = np.array([table.setdefault(mask, len(table)) for mask in call.masks.table], np.int64)
            indices.append(merged[np.asarray(call.masks.indices)[is_choice(call)]])
        else:
            indices.append(np.zeros(len(call.reply), np.int64))
    return TargetMasks(list(table), torch.from_numpy(np.concatenate(indices)))


def mask_metrics(calls: Sequence[Call]) -> dict[str, int]:
    """Count the tokens of the constrained replies among `calls`, if there are any."""
    constrained = [call for call in calls if call.masks]
    if not constrained:
        return {}
    return {
        "tokens/forced": sum(map(_count_forced, constrained)),
        "tokens/masked": sum(map(count_choices, constrained)),
    }


def _count_forced(call: Call) -> int:
    return call.masks.indices.count(FORCED) if call.masks else 0
