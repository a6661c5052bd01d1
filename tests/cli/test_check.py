import pytest

from tests.support.commands import run_json

pytestmark = pytest.mark.slow
ON_TURNS = ["engine.colocate=true", "learner.workers=2"]


def test_a_check_tries_each_part_and_leaves_nothing(tmp_path, recipe, shared_ray):
    (tmp_path / "mine.py").write_text("def centred(group):\n    return [each.checks['a'] for each in group]\n")
    words = ["train", recipe, "context=2048", "algorithm=mine.py:centred", *ON_TURNS, "--check"]
    result = run_json(tmp_path, *words, ray=shared_ray)
    assert list(result["seconds"]) == ["start", "rollout", "step", "push", "checkpoint"]
    assert 0 < result["logprob_gap"] < 1e-3 and result["estimate"]["parameters"] > 0
    assert result["measured"]["all_gather_gb_per_s"] > 0
    assert not list((tmp_path / "runs").iterdir())
