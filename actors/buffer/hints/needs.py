"""How much of a known success a task must be given: a reverse curriculum, estimated from the latest groups.

A task's *need* is the share of its success from which about a fifth of the rollouts finish it. Well below that a
group fails throughout, well above it a group succeeds throughout, and neither gives a gradient. The need falls as the
model learns, so only recent groups count.

A large set shows each task once, so what is learned must carry over. The tasks of a *family* have one distribution of
needs, which expectation maximisation fits to the family's recent groups. A task's own last groups narrow that down by
Bayes' rule. Each group's share is then drawn from the result, as in Thompson sampling, so that the groups of one step
try different shares, and find the need in a few steps.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

NEEDS = np.arange(-8, 96) / 96
"""The needs that are told apart. The negative ones stand for tasks that are solved more often than not."""
WIDTH = 0.03
"""The share over which the odds of a success grow by the factor e."""
ODDS_AT_NEED = 0.25
LUCK = 0.02
"""The chance of a success with far too little, and of a failure with plenty."""
EVIDENCE = 4
"""How many independent rollouts a group counts as."""
STEPS_KEPT = 6
FADING = 0.5
"""The weight of a family's step against its next one, and of a task's group against its next one."""
TASK_GROUPS_KEPT = 3
FITS = 3
"""The rounds of expectation maximisation. More would fit the noise of a few groups."""
DOUBT = 0.1
"""The weight that a fit at first gives to a family whose needs differ."""
QUANTILES = (0.05, 0.7)
"""The part of a distribution that shares are drawn from. It leans towards giving less."""

_IS_HINTED = NEEDS > WIDTH
_PRIOR = np.where(_IS_HINTED, 0.5 / _IS_HINTED.sum(), 0.5 / (~_IS_HINTED).sum())


@dataclass(frozen=True)
class Trial:
    """How one group did from its start."""

    family: str
    task: str
    share: float
    solved: float
    """The share of its rollouts that succeeded."""

    def likelihood(self) -> np.ndarray:
        """Return the chance of this outcome under each of `NEEDS`, up to a factor."""
        odds = ODDS_AT_NEED * np.exp((self.share - NEEDS) / WIDTH)
        chance = LUCK + (1 - 2 * LUCK) * odds / (1 + odds)
        return (chance**self.solved * (1 - chance) ** (1 - self.solved)) ** EVIDENCE


class Needs:
    """The estimated needs of a run's tasks. They follow from the steps' trials alone."""

    def __init__(self) -> None:
        self._steps: dict[str, list[list[Trial]]] = {}
        self._tasks: dict[tuple[str, str], list[Trial]] = {}
        self._fitted: dict[str, np.ndarray] = {}

    def learn(self, trials: Sequence[Trial]) -> None:
        """Take in the trials of one step."""
        by_family = defaultdict[str, list[Trial]](list)
        for trial in trials:
            by_family[trial.family].append(trial)
            key = (trial.family, trial.task)
            self._tasks[key] = [*self._tasks.get(key, []), trial][-TASK_GROUPS_KEPT:]
        for family, own in by_family.items():
            self._steps[family] = [*self._steps.get(family, []), own][-STEPS_KEPT:]
            self._fitted.pop(family, None)

    def share(self, family: str, task: str, draw: float) -> float:
        """Return the share to give a task, which is 0 for no hint. `draw` is uniform from 0 to 1."""
        own = self._tasks.get((family, task), [])
        was_unhinted = bool(own) and not own[-1].share
        if family not in self._steps or (was_unhinted and own[-1].solved):
            return 0.0
        belief = self._fit(family)
        for age, trial in enumerate(reversed(own)):
            belief = belief * trial.likelihood() ** (FADING**age)
        if not was_unhinted and belief[_IS_HINTED].sum() <= belief[~_IS_HINTED].sum():
            return 0.0
        below = np.cumsum(belief[_IS_HINTED])
        quantile = np.interp(draw, (0, 1), QUANTILES)
        return float(NEEDS[_IS_HINTED][np.searchsorted(below, quantile * below[-1])])

    def _fit(self, family: str) -> np.ndarray:
        """Return the distribution of needs that best explains a family's recent trials.

        The fit starts from the belief that all tasks have one common need, and spreads as far as the trials deny that.
        """
        if family not in self._fitted:
            aged = [(age, trial) for age, step in enumerate(reversed(self._steps[family])) for trial in step]
            likelihoods = np.array([trial.likelihood() for _, trial in aged])
            weights = [FADING**age for age, _ in aged]
            common = np.log(_PRIOR) + np.dot(weights, np.log(likelihoods))
            common = np.exp(common - common.max())
            belief = (1 - DOUBT) * common / common.sum() + DOUBT * _PRIOR
            for _ in range(FITS):
                posteriors = belief * likelihoods
                posteriors /= posteriors.sum(axis=1, keepdims=True)
                belief = np.average(posteriors, axis=0, weights=weights)
            self._fitted[family] = (1 - LUCK) * belief + LUCK * _PRIOR
        return self._fitted[family]
