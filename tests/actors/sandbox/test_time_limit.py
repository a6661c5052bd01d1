import pytest

from clawtree.bench.sources import load_tasks
from tests.support.proxy import ScriptedEngine, scripted_backend
from tests.support.rollouts import fenced, run_rollout, write_task


@pytest.mark.parametrize(("own", "runs"), [(1, 60), (60, 1)])
async def test_the_shorter_of_the_tasks_and_the_runs_limit_holds(sandboxes, renderer, tmp_path, own, runs):
    task = load_tasks(str(write_task(tmp_path, timeout_s=own)))[0]
    backend = scripted_backend(renderer, ScriptedEngine(fenced("sleep 10; touch done"), "Done."))
    rollout = await run_rollout(sandboxes, backend, task, timeout_s=runs)
    assert not rollout.score and "time" in rollout.end + rollout.detail
