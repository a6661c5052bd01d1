"""Tree-PPO, with ClawGym II's advantage: gamma = lambda = 1, so A_t = R - V(s_t).

Nothing is backed up across a branch point. A state that rollouts share has one value, which is drawn towards the
return of each.
"""

from clawtree.core.records.rollout import Group
from clawtree.trainer.algorithms.algorithm import Algorithm, Critic
from clawtree.trainer.settings import AlgorithmSettings


def returns(group: Group, settings: AlgorithmSettings) -> list[float]:
    return [rollout.score or 0.0 for rollout in group]


PPO = Algorithm(critic=Critic(returns), min_group=1)
