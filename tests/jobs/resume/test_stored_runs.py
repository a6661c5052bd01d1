"""A run that a release stored opens whole in every later one. The fixtures are never regenerated."""

import shutil
from contextlib import closing

import pytest
from transformers import AutoModelForCausalLM

from clawtree.api import InputError, export, load_settings, read_rollouts
from clawtree.core.storage.checkpoints import DataPosition, list_checkpoints, new_checkpoint
from clawtree.core.storage.run_folder import RunFolder, read_launches
from clawtree.jobs.config.recipe import read_recipe
from clawtree.jobs.evaluate.comparison import compare
from clawtree.jobs.plan.plan import prepare
from clawtree.jobs.reporting.metrics_logger import TrainingLogger
from clawtree.trainer.trainer import Trainer
from tests.support.evaluations import score_run
from tests.support.paths import FIXTURES
from tests.support.rollouts import write_task


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(FIXTURES / "run-v1", tmp_path / "run")


def test_its_rollouts(run):
    rollouts = list(read_rollouts(run))
    assert [(rollout.group, rollout.version) for rollout in rollouts] == [(0, 0)] * 4
    assert {rollout.score for rollout in rollouts} == {0, 1}
    for rollout in rollouts:
        (call,) = rollout.calls
        assert [message.role for message in call.messages] == ["system", "user", "assistant"]
        assert len(rollout.tokens(0)) == call.prompt_tokens + len(call.logprobs)


def test_its_metrics_and_summary(run):
    with RunFolder(run, "train") as folder, closing(TrainingLogger(folder, 1)) as logger:
        assert logger.summary["tokens"] == folder.read_summary()["tokens"]


def test_it_trains_on(run):
    settings, (checkpoint,) = load_settings(run / "config.yaml"), list_checkpoints(run)
    trainer = Trainer(checkpoint.model, settings.algorithm, settings.learner, resume=checkpoint)
    assert trainer.step([list(read_rollouts(run))]).metrics["grad_norm"] > 0
    assert (trainer.version, checkpoint.position.admitted) == (2, 1)


def test_it_exports(run, tmp_path):
    assert export(run, tmp_path / "out") == 1
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "out").config.hidden_size == 4
    with pytest.raises(InputError, match="not empty"):
        export(run, tmp_path / "out")
    with pytest.raises(InputError, match="it has: 1"):
        export(run, tmp_path / "other", step=5)
    with pytest.raises(InputError, match="has no best step"):
        export(run, tmp_path / "other", step="best")


def test_it_is_not_resumed_with_other_data(run, tiny_model):
    before = (run / "config.yaml").read_text()
    settings = load_settings("demo", [f"run.dir={run}", f"model={tiny_model}"])
    with pytest.raises(InputError, match="holds a run with model="), prepare("train", settings):
        pass
    assert (run / "config.yaml").read_text() == before


async def test_it_resumes(run, tmp_path):
    write_task(tmp_path / "tasks/a")
    config, model = run / "config.yaml", list_checkpoints(run)[0].model
    config.write_text(config.read_text().replace("/data/model", str(model)).replace("/data", str(tmp_path)))
    words = [f"{key}={value}" for key, value in read_recipe(config).items()]
    await score_run("train", words, None, step=1, versions=())
    assert [start.step for start in read_launches(run)] == [1]


def test_its_launches_held_out_scores_and_best_checkpoint(tmp_path):
    """It was scored at steps 0, 2 and 4, and then resumed from step 2."""
    run = shutil.copytree(FIXTURES / "heldout-v1", tmp_path / "run")
    assert [(start.step, len(start.digests), len(start.void)) for start in read_launches(run)] == [(0, 2, 0), (2, 2, 2)]
    result = compare(f"{run}@0", f"{run}@best")
    assert (result["overall"]["difference"], list(result["by_category"])) == (0.75, ["folder", "rename"])
    with RunFolder(run, "train") as folder, closing(TrainingLogger(folder, 2)) as logger:
        assert logger.ranking() == [2]
    with new_checkpoint(run, 3, DataPosition(), keep=1):
        pass
    assert [checkpoint.step for checkpoint in list_checkpoints(run)] == [2, 3]
    with (run / "rollouts/starts.jsonl").open("a") as file:
        file.write('{"version": 99}\n')
    with pytest.raises(InputError, match="format version 99; upgrade"):
        read_launches(run)
