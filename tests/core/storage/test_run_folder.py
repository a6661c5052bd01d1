import shutil

import pytest

from clawtree.api import InputError
from clawtree.core.storage.checkpoints import DataPosition, keep_best, list_checkpoints, new_checkpoint
from clawtree.core.storage.mirror import Mirror
from clawtree.core.storage.run_folder import RunFolder, read_launches
from tests.support.paths import FIXTURES


def test_a_folder_in_use_is_refused(tmp_path):
    with RunFolder(tmp_path, "train"), pytest.raises(InputError, match="another process"), RunFolder(tmp_path, "train"):
        pass


def test_another_jobs_folder_is_refused(tmp_path):
    with RunFolder(tmp_path, "train"):
        pass
    with pytest.raises(InputError, match="holds a run of `train`"), RunFolder(tmp_path, "eval"):
        pass


def test_a_users_own_folder_is_left_alone(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(InputError, match="holds other files"), RunFolder(tmp_path, "train"):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["config.yaml"]


def test_rewinding_drops_later_and_torn_metrics(tmp_path):
    with RunFolder(tmp_path, "train") as folder:
        for step in (1, 2, 3):
            folder.append_metrics({"step": step})
        with (tmp_path / "metrics.jsonl").open("a") as file:
            file.write('{"ste')
        assert folder.rewind_metrics(2) == [{"step": 1}, {"step": 2}]
    assert (tmp_path / "metrics.jsonl").read_text() == '{"step": 1}\n{"step": 2}\n'


def test_launch_records_of_version_1_are_read_with_real_lists_beside_those_of_version_2(tmp_path):
    run = shutil.copytree(FIXTURES / "launches-v1", tmp_path / "run")
    several, unset = read_launches(run)
    assert several.settings == {
        "model": "models/a,b",
        "harness.name": ["shell", "codex"],
        "harness.weights": [3.0, 1.0],
        "algorithm.labels": ["main", "subagent"],
        "engine.urls": ["http://127.0.0.1:8001", "http://127.0.0.1:8002"],
        "learner.lora_targets": ["q_proj", "v_proj"],
        "sft.data": ["a.jsonl", "b.jsonl"],
        "devices.addresses": ["first", "second"],
    }
    assert unset.settings == {"harness.name": ["shell"], "harness.weights": [], "engine.urls": []}
    RunFolder(run, "train").append_launch(several)
    assert read_launches(run) == [several, unset, several]


def test_a_checkpoint_appears_whole_or_not_at_all(tmp_path):
    for step in (1, 2, 3):
        with new_checkpoint(tmp_path, step, DataPosition(step, [0]), keep=2):
            pass
    with pytest.raises(OSError), new_checkpoint(tmp_path, 4, DataPosition(), keep=2):
        assert list_checkpoints(tmp_path)[-1].step == 3
        raise OSError("the disk is full")
    assert [(c.step, c.position) for c in list_checkpoints(tmp_path)] == [(s, DataPosition(s, [0])) for s in (2, 3)]
    assert len(list((tmp_path / "checkpoints").iterdir())) == 2


def test_a_users_copy_of_a_checkpoint_is_never_removed(tmp_path):
    for step in (1, 2, 3):
        with new_checkpoint(tmp_path, step, DataPosition(), keep=1):
            pass
        if step == 1:
            copy = shutil.copytree(list_checkpoints(tmp_path)[0].path, tmp_path / "checkpoints/step-000001-best")
    assert (copy / "state.json").exists()


def test_the_best_checkpoints_outlive_the_last_ones_and_a_move_through_the_mirror(tmp_path):
    def save(run, *steps):
        for step in steps:
            with new_checkpoint(run, step, DataPosition(), keep=1):
                pass
        return [checkpoint.step for checkpoint in list_checkpoints(run)]

    first, second, url = tmp_path / "first", tmp_path / "second", str(tmp_path / "mirror")
    mirror = Mirror(url, first)
    for step, ranking in ((1, [1]), (2, [2, 1]), (3, [2, 3, 1])):
        save(first, step)
        keep_best(first, ranking, count=2, keep=1)
        mirror.upload()
    Mirror(url, second).restore()
    assert save(second, 4, 5) == [2, 3, 5]
    keep_best(second, [1, 3, 2], count=1, keep=1)
    assert save(second, 6) == [3, 6]
    keep_best(second, [3], count=0, keep=1)
    assert save(second) == [6]
