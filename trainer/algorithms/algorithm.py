"""What sets one RL algorithm apart from another. The loss is chosen apart, from trainer/losses/.

An algorithm without a critic says how to compute a group's advantages:

    CENTRED = Algorithm(advantages=lambda group, settings: [rollout.score - 0.5 for rollout in group])

One with a critic says how to compute the returns that the critic learns, as ppo.py does.

The driver, the buffer and the CLI read an algorithm's traits, so no shipped algorithm imports PyTorch. Their
functions use only the methods of the tensors that they are given.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from clawtree.core.errors import require
from clawtree.core.records.rollout import Group

if TYPE_CHECKING:
    from torch import Tensor

    from clawtree.trainer.settings import AlgorithmSettings

Estimator = Callable[[Group, "AlgorithmSettings"], Iterable[Any]]
"""A function that gives an entry for each rollout of a group, or for each call if the algorithm is `per_call`.

A rollout's entry is a number, or a list of its calls' entries. A call's is a number, or one for each reply token."""


def monte_carlo_advantages(returns: Tensor, values: Tensor) -> Tensor:
    """Return `R - V(s)`, which is GAE with gamma = lambda = 1."""
    return returns - values


def half_squared_error(returns: Tensor, values: Tensor) -> Tensor:
    return (values - returns).square() / 2


def has_equal_rewards(group: Group, settings: AlgorithmSettings) -> bool:
    """Tell whether a group's scores are all equal, and none of its GUI steps has a process reward."""
    if len({rollout.score for rollout in group}) > 1:
        return False
    return all(call.step.reward is None for rollout in group for call in rollout.calls if call.step)


@dataclass(frozen=True)
class Critic:
    """A value model that is trained beside the policy: a copy of the starting model, with a value head at zero.

    `advantages` and `loss` take the returns and the values, and work element by element, on one entry for each
    sampled token. `loss` is given one pass's tokens at a time.
    """

    returns: Estimator
    """The returns that the critic learns to predict."""
    advantages: Callable[[Tensor, Tensor], Tensor] = monte_carlo_advantages
    loss: Callable[[Tensor, Tensor], Tensor] = half_squared_error


@dataclass(frozen=True)
class Algorithm:
    """An RL algorithm, with the traits that the rest of the system reads. It has `advantages` or a `critic`."""

    advantages: Estimator | None = None
    critic: Critic | None = None
    per_call: bool = False
    """Whether the advantages or returns are one for each call of each rollout, and not one for each rollout."""
    min_group: int = 2
    """The fewest scored rollouts that a group can train with."""
    clip: tuple[float, float] = (0.2, 0.28)
    """The defaults of `algorithm.clip_low` and `algorithm.clip_high`."""
    shared_ratio: Callable[[Tensor, Tensor], Tensor] | None = None
    """A function from each token's log-ratio and rollout index to the importance ratio that replaces its own."""
    needs_anchors: bool = False
    """Whether each turn must record an anchor: a digest of the workspace or screen that it began with."""
    needs_teacher: bool = False
    """Whether it has nothing to learn from without `algorithm.teacher`."""
    uses_step_rewards: bool = False
    """Whether it reads the process rewards of `gui.step_rewards`, which are refused otherwise."""
    has_zero_variance: Callable[[Group, AlgorithmSettings], bool] = has_equal_rewards
    """The test of whether a group gives no gradient, so that dynamic sampling may replace it."""

    def __post_init__(self) -> None:
        require(
            (self.advantages is None) != (self.critic is None),
            "an Algorithm needs either `advantages` or a `critic`, and not both",
        )

    @property
    def estimator(self) -> Estimator:
        """The function that gives a group's advantages, or its returns if there is a critic."""
        if self.critic:
            return self.critic.returns
        assert self.advantages is not None
        return self.advantages
