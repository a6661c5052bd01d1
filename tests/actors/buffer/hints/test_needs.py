"""The search for how much of a success a task needs."""

import random
from itertools import count
from statistics import fmean, median

import pytest

from clawtree.actors.buffer.hints.needs import Needs, Trial

DRAWS = [0.1, 0.35, 0.6, 0.85]
NEW = map(str, count())


def step(needs, need, family="f"):
    """Try four new tasks, which succeed from `need` on, and return their shares."""
    trials = []
    for draw in DRAWS:
        task = next(NEW)
        share = needs.share(family, task, draw)
        trials.append(Trial(family, task, share, solved=float(share >= need)))
    needs.learn(trials)
    return [trial.share for trial in trials]


@pytest.mark.parametrize("need", [0.1, 0.35, 0.6, 0.9])
def test_tasks_that_are_seen_once_find_their_familys_need(need):
    needs = Needs()
    shares = [step(needs, need) for _ in range(10)]
    assert shares[0] == [0] * 4
    assert median(share for last in shares[-4:] for share in last) == pytest.approx(need, abs=0.06)
    assert needs.share("another", "task", 0.5) == 0


def test_the_start_moves_back_until_there_is_no_hint():
    needs = Needs()
    means = []
    for need in (0.8, 0.5, 0.2, 0):
        shares = [step(needs, need) for _ in range(9)]
        means.append(fmean(shares[-1]))
    assert means == pytest.approx([0.8, 0.5, 0.2, 0], abs=0.1)
    assert means[-1] == 0


def test_among_easy_tasks_only_the_one_that_failed_gets_a_hint():
    needs = Needs()
    needs.learn([Trial("f", "hard", 0, 0), *(Trial("f", next(NEW), 0, 0.75) for _ in range(7))])
    assert all(needs.share("f", "hard", draw) > 0 for draw in DRAWS)
    assert not any(needs.share("f", "new", draw) for draw in DRAWS)


def test_among_hard_tasks_one_success_is_enough_for_no_hint():
    needs = Needs()
    needs.learn([Trial("f", "lucky", 0, 1 / 16), *(Trial("f", next(NEW), 0, 0) for _ in range(7))])
    assert needs.share("f", "lucky", 0.9) == 0
    assert needs.share("f", "new", 0.1) > 0


def test_tasks_that_come_back_each_find_their_own_need():
    needs = Needs()
    draws = random.Random(0)
    true = {f"task{number}": need for number, need in enumerate([0.2, 0.5, 0.8] * 3)}
    errors = []
    for _ in range(12):
        shares = {task: needs.share("f", task, draws.random()) for task in true}
        needs.learn([Trial("f", task, share, float(share >= true[task])) for task, share in shares.items()])
        errors.append([abs(share - true[task]) for task, share in shares.items()])
    assert median(error for last in errors[-4:] for error in last) < 0.08
