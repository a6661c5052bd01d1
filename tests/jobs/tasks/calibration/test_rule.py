from statistics import fmean

import pytest

from clawtree.api import InputError
from clawtree.jobs.tasks.calibration.rule import Rule


@pytest.mark.parametrize(
    ("strong", "small", "verdict", "why"),
    [
        (0.2, 0.0, "keep", "strong 0.2 >= 0.2"),
        (1.0, 0.6, "keep", "small 0.6 <= 0.6"),
        (0.3 - 0.1, 0.0, "keep", "strong 0.2 >= 0.2"),
        (1.0, fmean([0.2 + 0.4] * 4), "keep", "small 0.6 <= 0.6"),
        (0.19999, 0.0, "drop", "too hard: strong 0.19999 < 0.2"),
        (1.0, 0.60001, "drop", "too easy: small 0.60001 > 0.6"),
        (0.1 + 0.2, 0.3, "drop", "no lead: strong 0.3 <= small 0.3"),
        (0.1, 0.7, "drop", "too hard: strong 0.1 < 0.2, too easy: small 0.7 > 0.6, no lead"),
        (1.0, None, "undecided", "no score"),
        (None, 0.0, "undecided", "no score"),
    ],
)
def test_the_rule_at_its_boundaries(strong, small, verdict, why):
    found = Rule().apply(strong, small)
    assert found[0] == verdict and why in found[1]


@pytest.mark.parametrize("value", [-0.1, 60, float("nan")])
def test_a_threshold_is_a_score(value):
    with pytest.raises(InputError, match=r"--max-small .* is out of range"):
        Rule(max_small=value)
