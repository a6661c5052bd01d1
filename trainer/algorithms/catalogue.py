"""The algorithms by name."""

from clawtree.trainer.algorithms.grpo import GRPO
from clawtree.trainer.algorithms.gspo import GSPO
from clawtree.trainer.algorithms.ppo import PPO

ALGORITHMS = {"grpo": GRPO, "gspo": GSPO, "ppo": PPO}
