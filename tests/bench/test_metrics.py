import itertools
import math
from statistics import fmean

import numpy as np
import pytest

from clawtree.bench.intervals import mean_interval, sign_flip_p
from clawtree.bench.metrics import difference, pass_at, report, task_means


def binomial(n, p, counts):
    return sum(math.comb(n, k) * p**k * (1 - p) ** (n - k) for k in counts)


def test_pass_at_k_is_the_share_of_subsets_with_a_full_score():
    scores = [0.1 + 0.2 + 0.7 - 1e-12, 0.99, 0, 1, 0.5, 0]
    for k in range(1, 7):
        assert pass_at(k, scores) == pytest.approx(fmean(max(s) > 0.999 for s in itertools.combinations(scores, k)))
    assert pass_at(7, scores) is None


@pytest.mark.parametrize(("passed", "n"), [(0, 1), (0, 20), (3, 10), (20, 20), (150, 400)])
def test_passes_and_failures_get_the_exact_binomial_interval(passed, n):
    low, high = mean_interval([1] * passed + [0] * (n - passed))
    assert binomial(n, low, range(passed, n + 1)) == pytest.approx(0.025, abs=1e-5) if passed else low == 0
    assert binomial(n, high, range(passed + 1)) == pytest.approx(0.025, abs=1e-5) if passed < n else high == 1


POPULATIONS = {
    "rare passes": (0.05, lambda draws, n: draws.random(n) < 0.05),
    "graded": (0.4, lambda draws, n: draws.beta(2, 3, n)),
    "nearly full, with rare zeros": (0.855, lambda draws, n: draws.beta(38, 2, n) * (draws.random(n) > 0.1)),
}


@pytest.mark.parametrize("n", [3, 12, 100])
@pytest.mark.parametrize("name", POPULATIONS)
def test_the_interval_covers_the_true_mean(name, n):
    (truth, draw), draws = POPULATIONS[name], np.random.default_rng(0)
    intervals = [mean_interval(draw(draws, n).astype(float).tolist()) for _ in range(200)]
    assert fmean(low <= truth <= high for low, high in intervals) >= 0.94


def test_graded_scores_get_an_interval_close_to_the_normal_one():
    values = np.random.default_rng(0).beta(2, 3, 2000)
    low, high = mean_interval(values.tolist())
    assert 1 < (high - low) / (2 * 1.96 * values.std() / math.sqrt(2000)) < 1.1


def test_many_attempts_at_few_tasks_do_not_narrow_the_interval_past_the_truth():
    draws, covered = np.random.default_rng(0), []
    for _ in range(100):
        chances = draws.beta(0.2, 0.2, 8)
        scores = {"h": {str(task): (draws.random(40) < p).astype(float).tolist() for task, p in enumerate(chances)}}
        estimate = report(scores, {}, 1).overall.mean_score
        covered.append(estimate.low <= 0.5 <= estimate.high)
    assert fmean(covered) >= 0.94


@pytest.mark.parametrize("shift", [0, 0.3])
def test_the_paired_interval_covers_and_the_test_tells_a_shift_from_noise(shift):
    draws, found = np.random.default_rng(0), []
    for _ in range(200):
        chances = draws.uniform(0, 0.7, 30)
        sides = [(draws.binomial(4, chances + own) / 4).tolist() for own in (0, shift)]
        found.append(difference(list(zip(*sides, strict=True))))
    assert fmean(own.low <= shift <= own.high for own in found) >= 0.94
    significant = fmean(own.p_value < 0.05 for own in found)
    assert significant > 0.95 if shift else significant < 0.07


def test_the_p_value_counts_the_sign_patterns_that_are_as_extreme():
    changes = [0.5, 0.25, -0.25, 1, 0.75, 0, 0.5, -0.125]
    sums = [abs(np.dot(signs, changes)) for signs in itertools.product((-1, 1), repeat=8)]
    assert sign_flip_p(changes) == pytest.approx(fmean(own >= sum(changes) for own in sums))
    assert sign_flip_p([0, 0]) == sign_flip_p([1, -1]) == 1
    for wins, losses in ((12, 3), (540, 480)):
        exact = 2 * sum(math.comb(wins + losses, k) for k in range(losses + 1)) / 2 ** (wins + losses)
        assert sign_flip_p([1] * wins + [-1] * losses) == pytest.approx(exact, abs=0.005)


def test_lost_attempts_are_counted_and_never_scored():
    scores = {"a": {"x": [1, 0], "y": [1], "z": []}, "b": {"x": [0.5, 0.5], "y": [], "z": []}}
    found = report(scores, {"x": "one", "z": "two"}, 2)
    overall = found.overall
    assert (overall.tasks, overall.lost_attempts, overall.mean_score.tasks) == (3, 7, 2)
    assert (overall.mean_score.value, overall.pass_rate.value) == (pytest.approx(2 / 3), 0.5)
    assert (overall.pass_at["2"].value, overall.pass_at["2"].tasks) == (0.5, 1)
    assert {name: own.mean_score.value for name, own in found.by_harness.items()} == {"a": 0.75, "b": 0.5}
    means = {name: own.mean_score and own.mean_score.value for name, own in found.by_category.items()}
    assert means == {"": 1, "one": 0.5, "two": None}
    assert task_means(scores) == {"x": 0.5, "y": 1, "z": None}
