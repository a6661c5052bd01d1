"""A run that a release stored opens whole in every later one. The fixtures are never regenerated."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM

from clawtree.api import InputError, export, load_settings, read_rollouts
from clawtree.core.checkpoints import list_checkpoints
from clawtree.core.run_folder import RunFolder
from clawtree.jobs.books import TrainingBooks
from clawtree.jobs.plan import prepare
from clawtree.trainer.trainer import Trainer


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "fixtures/run-v1", tmp_path / "run")


def test_its_rollouts(run):
    rollouts = list(read_rollouts(run))
    assert [(rollout.group, rollout.version) for rollout in rollouts] == [(0, 0)] * 4
    assert {rollout.score for rollout in rollouts} == {0, 1}
    for rollout in rollouts:
        (call,) = rollout.calls
        assert [message.role for message in call.messages] == ["system", "user", "assistant"]
        assert len(rollout.tokens(0)) == call.prompt_tokens + len(call.logprobs)


def test_its_books(run):
    with RunFolder(run, "train") as folder, closing(TrainingBooks(folder, 1)) as books:
        assert books.summary["tokens"] == folder.read_summary()["tokens"]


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


def test_it_is_not_resumed_with_other_data(run, tiny_model):
    before = (run / "config.yaml").read_text()
    settings = load_settings("demo", [f"run.dir={run}", f"model={tiny_model}"])
    with pytest.raises(InputError, match="holds a run with model="), prepare("train", settings):
        pass
    assert (run / "config.yaml").read_text() == before
