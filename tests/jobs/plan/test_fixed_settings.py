"""What a second launch of a run may change, and what no launch may store."""

import stat
from pathlib import Path

import pytest

from clawtree.api import InputError
from clawtree.core.storage.checkpoints import DataPosition, new_checkpoint
from clawtree.core.storage.run_folder import RunFolder
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.config.secret_settings import without_secrets
from clawtree.jobs.plan.fixed_settings import require_same_run, stored_settings
from clawtree.jobs.plan.plan import prepare
from tests.support.evaluations import score_run
from tests.support.rollouts import write_task


@pytest.fixture
def words(tmp_path, tiny_model):
    write_task(tmp_path / "tasks/a")
    return [f"model={tiny_model}", f"tasks={tmp_path}/tasks", "sandbox=bubblewrap", "ray.address=unused"]


@pytest.fixture
async def finished(tmp_path, words):
    """The words of a training run that has taken both of its steps."""
    words = [*words, f"run.dir={tmp_path}/run", "steps=2"]
    first = ["learner.lr=0.001", "run.keep_checkpoints=100", "sampling.max_tokens=512", "harness.timeout_s=900"]
    await score_run("train", [*words, *first], lambda a: 1.0, step=2, versions=(2,))
    with new_checkpoint(tmp_path / "run", 2, DataPosition(), 100):
        pass
    return words


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("change", ["learner.lr=0.05", "algorithm.group_size=3", "steps=1"])
def test_a_finished_run_refuses_other_settings_and_stays_as_it_is(tmp_path, finished, change):
    before = contents(tmp_path / "run")
    settings = load_settings(None, [*finished, "learner.lr=0.001", change])
    with pytest.raises(InputError, match=f"is finished, with .* so {change} would"), prepare("train", settings):
        pass
    assert contents(tmp_path / "run") == before


def test_a_changed_list_is_named_as_it_is_written(finished):
    settings = load_settings(None, [*finished, "harness=shell,codex", "harness.weights=3,1"])
    folder = RunFolder(Path(settings.run.dir), "train")
    settings.context = stored_settings(folder)["context"]
    with pytest.raises(InputError, match=r"harness.name=\[shell\], not \[shell,codex\]"):
        require_same_run(folder, settings)


@pytest.mark.parametrize("changes", [["learner.lr=0.001"], ["steps=3", "learner.lr=0.05"]])
def test_a_resume_keeps_the_limits_and_checkpoints_that_it_does_not_repeat(finished, changes):
    for _ in range(2):
        with prepare("train", load_settings(None, [*finished, *changes])) as plan:
            kept = plan.settings
        assert (kept.run.keep_checkpoints, kept.sampling.max_tokens, kept.harness.timeout_s) == (100, 512, 900)


@pytest.mark.parametrize(
    "word",
    [
        "engine.args=--hf-token hunter2",
        "engine.args=--enforce-eager --api_key=hunter2",
        "run.mirror=sftp://me:hunter2@host/run",
        "run.mirror=https://host/run?sv=1&sig=hunter2",
        "devices.addresses=http://a:1,http://me:hunter2@b:2",
    ],
)
def test_a_secret_in_a_setting_is_refused_before_anything_is_written(tmp_path, words, word):
    settings = load_settings(None, [*words, f"run.dir={tmp_path}/run", word])
    with pytest.raises(InputError, match="give it in the environment") as refusal, prepare("eval", settings):
        pass
    assert "hunter2" not in str(refusal.value)
    assert not (tmp_path / "run").exists()


def test_evaluations_that_start_together_get_private_folders_of_their_own(tmp_path, words, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("time.strftime", lambda *_: "20260101-000000")
    settings = load_settings(None, [*words, "engine.args=--max-num-batched-tokens 64 --tokenizer-mode auto"])
    with prepare("eval", settings), prepare("eval", settings):
        assert [stat.S_IMODE(folder.stat().st_mode) for folder in (tmp_path / "runs").iterdir()] == [0o700, 0o700]


def test_a_stored_list_is_shown_without_its_secrets():
    assert without_secrets(["http://a?token=hunter2", "http://b"]) == "[http://a***,http://b]"
