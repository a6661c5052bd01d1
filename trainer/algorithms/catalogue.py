"""The table of algorithms. To ship another, add its file to this folder and its line here."""

from typing import Any

from clawtree.core.errors import require
from clawtree.core.registry import Entry, Registry
from clawtree.trainer.algorithms.algorithm import Algorithm

ALGORITHMS: Registry[Any] = Registry(
    "algorithm",
    {
        "grpo": "clawtree.trainer.algorithms.grpo:GRPO",
        "gspo": "clawtree.trainer.algorithms.gspo:GSPO",
        "gigpo": "clawtree.trainer.algorithms.gigpo:GIGPO",
        "ppo": "clawtree.trainer.algorithms.ppo:PPO",
        "distil": "clawtree.trainer.algorithms.distil:DISTIL",
    },
)


def load_algorithm(entry: Entry[Any]) -> Algorithm:
    """Load an entry: an `Algorithm`, or a plain function from a group's rollouts to their advantages."""
    loaded = entry.load()
    if isinstance(loaded, Algorithm):
        return loaded
    require(callable(loaded), f"algorithm={entry.source} is not a function or an Algorithm; name one")
    return Algorithm(advantages=lambda group, settings: loaded(list(group)), uses_step_rewards=True)
