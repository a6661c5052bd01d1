"""On-policy distillation alone. Scores play no part, so a token's advantage is only what the teacher adds to it."""

from clawtree.core.records.rollout import Group
from clawtree.trainer.algorithms.algorithm import Algorithm
from clawtree.trainer.settings import AlgorithmSettings


def advantages(group: Group, settings: AlgorithmSettings) -> list[float]:
    return [0.0] * len(group)


DISTIL = Algorithm(advantages, min_group=1, needs_teacher=True)
