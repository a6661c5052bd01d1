from dataclasses import replace

import pytest

from clawtree.actors.harness.settings import HarnessSettings
from clawtree.bench.tasks.sources import load_tasks
from clawtree.bench.tasks.time_limit import time_limit_s
from tests.support.proxy import ScriptedEngine, scripted_backend
from tests.support.rollouts import fenced, run_rollout, stop_clock_until, write_task


@pytest.mark.parametrize(("own", "runs"), [(1, None), (60, 1)])
async def test_a_tasks_limit_holds_unless_the_run_sets_one(sandboxes, renderer, tmp_path, monkeypatch, own, runs):
    stop_clock_until(monkeypatch, sandboxes, "started", then_s=50)
    task = load_tasks(str(write_task(tmp_path, timeout_s=own)))[0]
    backend = scripted_backend(renderer, ScriptedEngine(fenced("touch started; sleep 100; touch done"), "Done."))
    rollout = await run_rollout(sandboxes, backend, task, timeout_s=runs)
    assert (rollout.score, rollout.fault, rollout.end) == (0, None, "time")


@pytest.mark.parametrize(("own", "runs", "limit"), [(3600, None, 3600), (60, 120, 120), (None, None, 900)])
def test_no_default_cuts_a_longer_limit(tmp_path, own, runs, limit):
    task = replace(load_tasks(str(write_task(tmp_path)))[0], timeout_s=own)
    assert time_limit_s(task, HarnessSettings(timeout_s=runs).timeout_s) == limit
