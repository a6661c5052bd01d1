"""Which scores a resumed run may reuse, and what it records."""

import hashlib
import json
import shutil
from dataclasses import replace

import pytest

from clawtree.api import InputError
from clawtree.bench.tasks.shell_families import ShellTasks
from clawtree.core.sandboxing import File
from clawtree.core.storage.run_folder import read_launches
from clawtree.jobs.evaluate.comparison import compare
from clawtree.jobs.plan.digests import task_digest
from clawtree.jobs.plan.provenance import model
from tests.support.evaluations import score_run
from tests.support.rollouts import write_task


@pytest.fixture
def words(tmp_path, tiny_model):
    for name in "ab":
        write_task(tmp_path / "tasks" / name, inputs={"data.txt": name})
    copy = shutil.copytree(tiny_model, tmp_path / "model")
    return [f"model={copy}", f"tasks={tmp_path}/tasks", f"tasks.heldout={tmp_path}/tasks", f"run.dir={tmp_path}/run"]


def change_weights(tmp_path):
    weights = tmp_path / "model/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x07")


async def test_only_a_changed_task_is_scored_anew_also_after_a_launch_that_scored_nothing(tmp_path, words, caplog):
    await score_run("eval", words, lambda a: 0.1)
    (tmp_path / "tasks/b/input_files/data.txt").write_text("other")
    await score_run("eval", words, None, versions=())
    assert "1 of the tasks have changed, and are scored anew (b)" in caplog.text
    with (tmp_path / "run/rollouts/starts.jsonl").open("a") as file:
        file.write('{"version": 1, "ti')
    for score in (0.2, 0.3):
        assert await score_run("eval", words, lambda a, score=score: score) == {"shell": {"a": [0.1], "b": [0.2]}}
    assert len(read_launches(tmp_path / "run")) == 4


async def test_an_evaluation_is_not_resumed_with_other_weights(tmp_path, words):
    await score_run("eval", words, lambda a: 0.1)
    change_weights(tmp_path)
    for _ in range(2):
        with pytest.raises(InputError, match=r"has changed since .* \(model.safetensors\); restore it"):
            await score_run("eval", words, lambda a: 0.2)


@pytest.mark.parametrize("word", ["learner.lora_rank=2", "algorithm.kl=0.1"])
async def test_training_that_reads_its_starting_model_again_is_not_resumed_on_another(tmp_path, words, word):
    await score_run("train", [*words, word], lambda a: 0.1)
    change_weights(tmp_path)
    with pytest.raises(InputError, match=r"has changed since .* \(model.safetensors\); restore it"):
        await score_run("train", [*words, word], None, step=2, versions=())


async def test_a_teacher_is_recorded_and_may_be_replaced_only_by_name(tmp_path, tiny_model, words):
    taught = [*words, f"model={tiny_model}", f"algorithm.teacher={tmp_path}/model"]
    await score_run("train", taught, lambda a: 0.1)
    weights = hashlib.sha256((tmp_path / "model/model.safetensors").read_bytes()).hexdigest()
    assert read_launches(tmp_path / "run")[0].model["teacher"]["files"]["model.safetensors"] == weights
    await score_run("train", taught, None, step=2, versions=())
    change_weights(tmp_path)
    with pytest.raises(InputError, match=r"^algorithm.teacher=.* has changed since .* \(model.safetensors\)"):
        await score_run("train", taught, None, step=2, versions=())
    other = shutil.move(tmp_path / "model", tmp_path / "other")
    await score_run("train", [*taught, f"algorithm.teacher={other}"], None, step=2, versions=())


async def test_a_changed_verifier_is_named_and_scores_anew(tmp_path, words):
    for score in (0.1, 0.2):
        (tmp_path / "mine.py").write_text(f"def score(attempt): return {score}")
        scores = await score_run("eval", [*words, f"verifier={tmp_path}/mine.py:score"], lambda a, score=score: score)
        assert scores == {"shell": {"a": [score], "b": [score]}}
        shutil.copytree(tmp_path / "run", tmp_path / str(score))
    assert set(compare(tmp_path / "0.1", tmp_path / "0.2")["settings"]) == {"verifier file"}


async def test_scores_from_before_launches_were_recorded_are_reused_with_a_warning(tmp_path, words, caplog):
    await score_run("eval", words, lambda a: 0.1)
    (tmp_path / "run/rollouts/starts.jsonl").unlink()
    old = shutil.copytree(tmp_path / "run", tmp_path / "old")
    assert await score_run("eval", words, lambda a: 0.2) == {"shell": {"a": [0.1], "b": [0.1]}}
    assert compare(old, tmp_path / "run")["overall"]["ties"] == 2
    assert "taken as unchanged" in caplog.text and "matched by id alone" in caplog.text


async def test_training_that_has_no_checkpoint_scores_other_weights_anew(tmp_path, words):
    await score_run("train", words, lambda a: 0.1)
    change_weights(tmp_path)
    await score_run("train", words, lambda a: 0.2)
    assert json.loads((tmp_path / "run/summary.json").read_text())["heldout_before"] == 0.2


async def test_a_version_that_is_trained_anew_is_scored_anew_also_after_a_second_resume(tmp_path, words):
    await score_run("train", words, lambda a: a.version / 10, versions=(0, 2, 4))
    await score_run("train", words, None, step=2, versions=())  # It gets to step 4 again, and stops before scoring it.
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert ([entry["step"] for entry in summary["heldout"]], summary["best_step"]) == ([0, 2], 2)
    for score in (0.9, 0.5):
        scores = await score_run("train", words, lambda a, score=score: score, step=4, versions=(4,))
        assert scores == {"shell": {"a": [0.9], "b": [0.9]}}


async def test_a_launch_records_what_it_ran_with_and_scores_another_harness_anew(tmp_path, words):
    (tmp_path / "agent").mkdir()
    (tmp_path / "mine.yaml").write_text("command: python3 /opt/harness/main.py\nfolder: agent")
    for text, score, kept in (("print(1)", 0.1, 0.1), ("print(1)", 0.2, 0.1), ("print(2)", 0.3, 0.3)):
        (tmp_path / "agent/main.py").write_text(text)
        scores = await score_run("eval", [*words, f"harness={tmp_path}/mine.yaml"], lambda a, score=score: score)
        assert scores == {"mine": {"a": [kept], "b": [kept]}}
    start = read_launches(tmp_path / "run")[0]
    weights = hashlib.sha256((tmp_path / "model/model.safetensors").read_bytes()).hexdigest()
    assert start.model["files"]["model.safetensors"] == weights and "chat_template.jinja" in start.model["files"]
    assert {"clawtree", "torch", "ray"} <= set(start.software) and start.settings["sampling.temperature"] == 1


def test_a_snapshot_from_the_hub_has_its_revision(tmp_path, tiny_model):
    folder = shutil.copytree(tiny_model, tmp_path / "snapshots/abc123")
    (tmp_path / "blobs").mkdir()
    (folder / "model.safetensors").symlink_to((folder / "model.safetensors").rename(tmp_path / "blobs" / ("f" * 64)))
    found = model(str(folder), at_endpoint=False)
    assert (found["revision"], found["files"]["model.safetensors"]) == ("abc123", "f" * 64)


def test_a_digest_follows_all_that_can_change_a_score_and_nothing_else():
    task = ShellTasks("heldout")[1]
    # Stored runs hold it, so it must not change when `Task` gains a field.
    assert task_digest(task) == "f54afe5aaa43f4574c282d5b401a9a49"
    assert task_digest(replace(task, id="other", metadata={"category": "new"}, solution=None)) == task_digest(task)
    others = [
        replace(task, prompt=task.prompt + " "),
        replace(task, files=dict.fromkeys(task.files, File(b"x"))),
        replace(task, files={f"{name}2": file for name, file in task.files.items()}),
        replace(task, checker=replace(task.checker, files={"check.sh": File(b"echo 1")})),
        replace(task, checker=None),
        replace(task, metadata={"answer": 1}),
        replace(task, timeout_s=5),
    ]
    assert len({task_digest(each) for each in [task, *others]}) == 8
