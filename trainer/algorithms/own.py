"""A user's algorithm: a function from a group's rollouts to their advantages, under GRPO's loss."""

import random

import numpy as np
import torch
from torch import Tensor

from clawtree.core.errors import ClawtreeError
from clawtree.core.records.rollout import Group
from clawtree.core.seeds import derive_seed
from clawtree.trainer.algorithms.algorithm import Algorithm
from clawtree.trainer.algorithms.grpo import GRPO
from clawtree.trainer.settings import AlgorithmSettings


def advantages(group: Group, settings: AlgorithmSettings) -> Tensor:
    assert settings.plugin is not None
    function = settings.plugin.load()
    seed = derive_seed(*(rollout.id for rollout in group)) % 2**32  # Every rank must draw the same.
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)
    try:
        values = torch.tensor([float(value) for value in function(list(group))])
    except Exception as error:
        raise ClawtreeError(f"algorithm={settings.name} failed: {type(error).__name__}: {error}") from None
    if len(values) != len(group) or not values.isfinite().all():
        raise ClawtreeError(
            f"algorithm={settings.name} gave {values.tolist()} for {len(group)} rollouts; give each a finite number"
        )
    return values


OWN = Algorithm(advantages, GRPO.clip)
