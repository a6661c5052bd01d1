"""Naming a run's steps, and branching from one."""

import shutil

import pytest

from clawtree.actors.model_files.local import fetch_model
from clawtree.api import InputError, export, load_settings
from clawtree.core.storage.checkpoints import DataPosition, checkpoint_to_resume, keep_best, new_checkpoint
from clawtree.jobs.plan.earlier_run import resolve_model
from clawtree.jobs.plan.plan import prepare
from clawtree.jobs.resume.branching import start_branch


@pytest.fixture
def base(tmp_path, tiny_model, monkeypatch):
    """A run `runs/base` with checkpoints of steps 2 and 4, of which 2 is the best."""
    monkeypatch.chdir(tmp_path)
    for name in ("rows", "other"):
        (tmp_path / f"{name}.jsonl").write_text('{"prompt": "Say 1.", "answer": 1}\n')
    given = {"model": tiny_model, "tasks": "rows.jsonl", "verifier": "exact", "steps": 4, "learner.lr": 1e-3}
    with prepare("train", load_settings(None, given | {"run.dir": "runs/base"})) as plan:
        for step in (2, 4):
            with new_checkpoint(plan.folder.path, step, DataPosition(8 * step, [step]), keep=2) as checkpoint:
                shutil.copytree(tiny_model, checkpoint.model)
                (checkpoint.path / "optimizer").write_text(f"after step {step}")
        for step in range(1, 5):
            plan.folder.append_metrics({"step": step})
        plan.folder.write_summary({"best_step": 2, "heldout_before": 0.1, "heldout": [{"step": 0}, {"step": 4}]})
        keep_best(plan.folder.path, [2], 1, 2)
    (tmp_path / "runs/base/rollouts").mkdir()
    (tmp_path / "runs/base/rollouts/curriculum.jsonl").write_text("{}\n")
    return tmp_path / "runs/base"


def branch(*overrides, recipe=None):
    with prepare("train", load_settings(recipe, overrides)) as plan:
        start_branch(plan)
        return plan


def test_a_step_can_be_named_wherever_a_model_is(base, tiny_model):
    second = str(base / "checkpoints/step-000002/model")
    names = ["runs/base@2", "runs/base@BEST", "runs/base/checkpoints/step-2", "runs/base/checkpoints/step-000002"]
    assert {resolve_model(name)[0] for name in names} == {second}
    assert resolve_model("runs/base") == resolve_model("runs/base@last") != resolve_model("runs/base@2")
    assert resolve_model("runs/base@0")[0] == str(tiny_model)
    assert resolve_model("org/name") == ("org/name", "auto")
    with prepare("serve", load_settings(None, ["model=runs/base@2"])) as plan:
        assert plan.model == second
    assert export("runs/base@2", "exported") == 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("runs/base@3", "no checkpoint of step 3; it has: 2, 4"),
        ("runs/base@first", "give a number, `best` or `last`"),
        ("runs/bsae@2", "runs/bsae is no run folder"),
        ("runs/base/chekpoints/step-2", "is not a folder; correct the path"),
    ],
)
def test_a_wrong_step_or_path_is_not_taken_for_a_download(base, name, message):
    with pytest.raises(InputError, match=message):
        fetch_model(resolve_model(name)[0])


def test_a_branch_has_the_checkpoint_settings_and_history_of_its_step_and_then_stands_alone(base):
    plan = branch("run.from=runs/base@2", "steps=6")
    folder = plan.folder
    assert (folder.path.name, plan.settings.learner.lr, plan.settings.steps) == ("base-from-2", 1e-3, 6)
    assert [line["step"] for line in folder.read_metrics()] == [1, 2]
    assert folder.read_summary() == {"steps": 2, "heldout_before": 0.1, "heldout": [{"step": 0}]}
    assert (folder.path / "rollouts/curriculum.jsonl").exists()
    assert (base / "metrics.jsonl").read_text().count("step") == 4
    shutil.rmtree(base)
    checkpoint = checkpoint_to_resume(branch(recipe=folder.config).folder.path)
    assert (checkpoint.step, checkpoint.position) == (2, DataPosition(16, [2]))
    assert (checkpoint.path / "optimizer").read_text() == "after step 2"
    assert not (checkpoint.path / "best").exists()


def test_a_branch_on_other_tasks_has_none_of_their_history(base):
    folder = branch("run.from=runs/base", "steps=5", "tasks=other.jsonl").folder
    assert checkpoint_to_resume(folder.path).step == 4
    assert (folder.read_metrics(), list((folder.path / "rollouts").iterdir())) == ([], [])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("run.from=runs/base", "give steps above that"),
        ("run.from=runs/none@2", "is no run folder"),
        ("run.from=runs/base@2 learner.lora_rank=4", "trained with learner.lora_rank=None"),
        ("run.from=runs/base@2 model=runs/base@4", "was trained with model="),
        ("run.from=runs/base@2 algorithm=ppo", "has no critic"),
        ("run.from=runs/base@2 tasks.curriculum=true", "a curriculum goes on only"),
        ("run.from=runs/base@2 run.dir=runs/base", "name a new run.dir"),
    ],
)
def test_a_branch_that_cannot_work_is_refused_and_leaves_its_origin_alone(base, overrides, message):
    config = (base / "config.yaml").read_text()
    with pytest.raises(InputError, match=message):
        branch(*overrides.split())
    assert (base / "config.yaml").read_text() == config


def test_only_training_branches(base):
    with pytest.raises(InputError, match="give model=runs/base@2"):
        prepare("eval", load_settings(None, ["run.from=runs/base@2"])).__enter__()
