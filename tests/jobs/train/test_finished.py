import logging

from clawtree import api
from clawtree.core.storage.checkpoints import DataPosition, new_checkpoint
from clawtree.jobs.plan.plan import prepare
from clawtree.jobs.resume.launches import record_launch
from clawtree.jobs.train.finished import finished_summary
from tests.support.evaluations import score_run
from tests.support.rollouts import write_task


async def finish(tmp_path, model, score_of=lambda assignment: 1.0):
    """Store a run that has taken both of its steps and scored its held-out tasks. Return its words."""
    for name in ("tasks/a", "heldout/b", "heldout/c"):
        write_task(tmp_path / name)
    words = [f"model={model}", f"tasks={tmp_path}/tasks", f"tasks.heldout={tmp_path}/heldout", "steps=2"]
    words += [f"run.dir={tmp_path}/run", "sandbox=bubblewrap", "ray.address=unused"]
    await score_run("train", words, score_of, versions=(2,))
    with new_checkpoint(tmp_path / "run", 2, DataPosition(), 100):
        pass
    with prepare("train", api.load_settings(None, words)) as plan:
        plan.folder.write_summary(plan.folder.read_summary() | {"heldout_after": 1.0})
    return words


def is_finished(words):
    with prepare("train", api.load_settings(None, words)) as plan:
        return finished_summary(plan) is not None


async def test_train_returns_the_stored_summary_without_joining_its_cluster(tmp_path, tiny_model, caplog):
    caplog.set_level(logging.INFO, "clawtree")
    words = await finish(tmp_path, tiny_model)
    assert api.train(api.load_settings(None, [*words, "ray.address=another"]))["heldout_after"] == 1
    assert "is finished, at step 2. To train more, raise steps" in caplog.text


async def test_a_setting_that_has_an_effect_starts_the_run(tmp_path, tiny_model):
    words = await finish(tmp_path, tiny_model)
    config = tmp_path / "run/config.yaml"
    config.write_text(config.read_text().replace("keep_best: 1", "keep_best: 0"))
    assert not is_finished([*words, "run.keep_best=0"])
    assert not is_finished([*words, "steps=3"])


async def test_so_does_a_lost_heldout_attempt(tmp_path, tiny_model):
    assert not is_finished(await finish(tmp_path, tiny_model, lambda a: None if a.task.id == "c" else 1.0))


async def test_so_does_a_changed_heldout_task_even_after_a_launch_that_was_killed(tmp_path, tiny_model):
    words = await finish(tmp_path, tiny_model)
    (tmp_path / "heldout/b/reward/reward.sh").write_text("echo 0")
    assert not is_finished(words)
    with prepare("train", api.load_settings(None, words)) as plan:
        record_launch(plan, plan.heldout, 2)
    assert not is_finished(words)
