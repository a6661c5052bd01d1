import random

import pytest

from clawtree.bench.tasks.holding_out import hold_out
from clawtree.core.errors import InputError


def split(count, fraction):
    return [list(part) for part in hold_out("set", range(count), fraction)]


def test_the_parts_cover_the_set_and_survive_appended_tasks():
    draws = random.Random(0)
    for _ in range(40):
        count = draws.randint(40, 150)
        fraction = round(draws.uniform(0.05, 0.9), 2)
        training, heldout = split(count, fraction)
        assert sorted(training + heldout) == list(range(count))
        assert abs(len(heldout) - count * fraction) <= 1
        assert [index for index in split(count + 9, fraction)[1] if index < count] == heldout


def test_families_that_take_turns_are_all_held_out():
    _, heldout = split(1000, 0.1)
    assert (len(heldout), {index % 10 for index in heldout}) == (100, set(range(10)))


def test_a_share_that_leaves_a_part_empty_is_refused():
    with pytest.raises(InputError, match="holds out 0 of the 3 tasks"):
        split(3, 0.001)
