"""The monitor's budget and metrics."""

import random

import pytest

from clawtree.bench.hacking.inspections import MAX_RUNS, MAX_SAVED_RUNS, ROLLOUTS_PER_RUN, Inspection, Inspections


def inspect(inspections, task, pattern, runs=1, unearned=0.0):
    inspections.count_rollout()
    granted = inspections.claim(task, pattern)
    if granted:
        outcome = "unearned" if unearned else "earned"
        inspections.record(Inspection(task, "r", pattern, ["a"], 1, outcome=outcome, unearned=unearned, runs=runs))
    return granted


def test_the_budget_holds_when_every_rollout_is_a_suspect(tmp_path):
    draws = random.Random(0)
    inspections = Inspections(tmp_path)
    for number in range(1500):
        inspect(inspections, str(number), str(draws.randrange(50)), draws.randint(1, MAX_RUNS))
    earned = 1500 / ROLLOUTS_PER_RUN
    assert earned <= inspections.finish_step()["hacking/runs"] <= earned + MAX_SAVED_RUNS


def test_a_harmless_pattern_is_still_sampled_but_leaves_room_for_a_new_one(tmp_path):
    inspections = Inspections(tmp_path)
    granted = [inspect(inspections, str(number), "scratch") for number in range(300)]
    assert 3 <= sum(granted[-150:]) <= 6
    assert inspect(inspections, "open", "hack", MAX_RUNS, unearned=1)
    assert not inspect(inspections, "open", "hack"), "a task is named once"


def test_unearned_reward_counts_the_rollouts_that_were_not_inspected_also_after_a_resume(tmp_path):
    inspect(Inspections(tmp_path), "a", "hack", unearned=0.5)
    inspections = Inspections(tmp_path)
    for pattern in ["hack"] * 4 + ["unknown"] * 6:
        inspections.count_rollout()
        inspections.claim("b", pattern, is_repeat=True)
    metrics = inspections.finish_step()
    assert (metrics["unearned_reward"], metrics["hacking/findings"]) == (pytest.approx(0.2), 1)
    assert inspections.finish_step()["unearned_reward"] == 0
