"""The algorithms by name."""

from clawtree.trainer.algorithms.algorithm import Algorithm
from clawtree.trainer.algorithms.gigpo import GIGPO
from clawtree.trainer.algorithms.grpo import GRPO
from clawtree.trainer.algorithms.gspo import GSPO
from clawtree.trainer.algorithms.own import OWN
from clawtree.trainer.algorithms.ppo import PPO
from clawtree.trainer.settings import AlgorithmSettings

ALGORITHMS = {"grpo": GRPO, "gspo": GSPO, "gigpo": GIGPO, "ppo": PPO}


def algorithm_of(settings: AlgorithmSettings) -> Algorithm:
    return OWN if settings.plugin else ALGORITHMS[settings.name]
