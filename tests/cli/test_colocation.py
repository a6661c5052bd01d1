"""Whole runs in which engines and learner take turns."""

import pytest

from tests.support.commands import metrics, named, run_json, started

TURNS = "engine.colocate=true"


@pytest.mark.long
def test_a_run_that_takes_turns_outlives_an_engine(tmp_path, recipe):
    run = tmp_path / "runs/tiny"
    with started(tmp_path, "train", recipe, TURNS, "engine.count=2", "steps=10000", "tasks.heldout=") as running:
        running.wait_until(lambda: len(metrics(run)) >= 2)
        lost = named(running.family(), "Engine")[0]
        lost.kill()
        running.wait_until(lambda: len(set(named(running.family(), "Engine")) - {lost}) == 2)
        steps = len(metrics(run))
        running.wait_until(lambda: len(metrics(run)) >= steps + 3)
        running.press_ctrl_c()
    lines = metrics(run)
    assert lines[-1]["faulted"] == 0 and max(line["logprob_gap"] for line in lines) < 1e-3
    assert all(0 < line["cache_hit_rate"] < 1 for line in lines)


@pytest.mark.long
@pytest.mark.timeout(2400)
def test_the_demo_learns_by_turns(tmp_path):
    summary = run_json(tmp_path, "train", "demo", TURNS, "ray.dashboard=false", online=True)
    assert summary["faulted"] == 0 and summary["logprob_gap"] < 1e-3
    assert summary["heldout_before"] < 0.3 and summary["heldout_after"] > 0.7
