import pytest

from clawtree.bench.tasks.sources import load_tasks
from perf.rollouts.workload import HARNESS, SlowEngine, key_of, write_tasks
from tests.support.proxy import scripted_backend
from tests.support.rollouts import run_rollout


@pytest.mark.parametrize(("turns", "score"), [(5, 1), (4, 0)])
async def test_the_checker_scores_only_all_five_replies(sandboxes, renderer, tiny_model, tmp_path, turns, score):
    write_tasks(tmp_path, 1)
    backend, task = scripted_backend(renderer, SlowEngine(tiny_model)), load_tasks(str(tmp_path))[0]
    rollout = await run_rollout(sandboxes, backend, task, name=str(HARNESS), max_turns=turns)
    assert (rollout.score, len(rollout.calls)) == (score, turns)
    assert key_of(rollout).startswith("sk-")
