import pytest

from clawtree.api import load_settings
from clawtree.jobs.plan.plan import prepare
from tests.support.rollouts import write_task


@pytest.mark.parametrize(
    ("word", "warned"),
    [
        ("learner.minibatches=1", True),
        ("learner.minibatches=2", False),
        ("learner.epochs=2", False),
        ("algorithm=grpo", False),
    ],
)
def test_gspo_with_one_update_per_step_is_pointed_out(tmp_path, tiny_model, caplog, word, warned):
    write_task(tmp_path / "tasks/a")
    words = [f"model={tiny_model}", f"tasks={tmp_path}/tasks", f"run.dir={tmp_path}/run", "algorithm=gspo", word]
    with prepare("train", load_settings(None, words)):
        assert ("every ratio is 1" in caplog.text) == warned
