import json
import random
import shutil

import pytest

from clawtree.core.errors import InputError
from clawtree.core.storage import checksums
from clawtree.core.storage.checkpoints import (
    DataPosition,
    checkpoint_to_resume,
    find_damage,
    list_checkpoints,
    new_checkpoint,
    require_intact_model,
)
from clawtree.jobs.train.export import export
from tests.support.paths import FIXTURES

FILES = ("model/weights", "optimizer", "state.json")


def save(run, *steps):
    for step in steps:
        with new_checkpoint(run, step, DataPosition(2 * step, [1]), keep=9) as checkpoint:
            checkpoint.model.mkdir()
            for name in FILES[:2]:
                (checkpoint.path / name).write_bytes(random.Random(f"{step}{name}").randbytes(1000))
    return list_checkpoints(run)[-1]


def flip_a_bit(path, chance):
    data = bytearray(path.read_bytes())
    data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
    path.write_bytes(data)


def cut(path, chance):
    path.write_bytes(path.read_bytes()[: chance.randrange(path.stat().st_size - 1)])


def remove(path, chance):
    path.unlink()


@pytest.mark.parametrize("harm", [flip_a_bit, cut, remove])
@pytest.mark.parametrize("name", FILES)
def test_any_damage_to_any_file_is_found(tmp_path, monkeypatch, harm, name):
    monkeypatch.setattr(checksums, "BLOCK_BYTES", 300)
    intact = save(tmp_path, 1)
    data = (intact.path / name).read_bytes()
    assert not find_damage(intact)
    for seed in range(40):
        harm(intact.path / name, random.Random(seed))
        assert name in find_damage(*list_checkpoints(tmp_path))
        (intact.path / name).write_bytes(data)


def test_a_resume_falls_back_past_damaged_checkpoints_and_keeps_them(tmp_path, caplog):
    save(tmp_path, 1, 2, 3, 4)
    for _ in range(2):
        (tmp_path / "checkpoints/step-000004/state.json").write_text("{")
        (tmp_path / "checkpoints/step-000003/optimizer").write_bytes(bytes(1000))
        resume = checkpoint_to_resume(tmp_path)
        assert (resume.step, resume.position) == (2, DataPosition(4, [1]))
        assert save(tmp_path, 3, 4) == checkpoint_to_resume(tmp_path)
    assert "step 3 is damaged (the checksum of optimizer is wrong), so the run falls back to step 2" in caplog.text
    assert len(list(tmp_path.glob("checkpoints/step-00000[34].damaged-[12]/model/weights"))) == 4


def test_a_run_with_no_intact_checkpoint_is_refused_and_left_as_it_is(tmp_path):
    assert checkpoint_to_resume(tmp_path) is None
    (save(tmp_path, 1).model / "weights").unlink()
    with pytest.raises(InputError, match=r"step-000001 is damaged \(it lacks model/weights\), and no earlier"):
        checkpoint_to_resume(tmp_path)
    assert [path.name for path in tmp_path.glob("checkpoints/*")] == ["step-000001"]


def test_only_damage_to_the_model_keeps_it_from_being_exported_or_used(tmp_path):
    run = tmp_path / "run"
    last = save(run, 1, 2)
    (last.path / "optimizer").unlink()
    require_intact_model(last.model)
    assert export(run, tmp_path / "intact") == 2
    (last.model / "weights").write_bytes(bytes(1000))
    with pytest.raises(InputError, match=r"damaged .*export another step of: 1, 2"):
        export(run, tmp_path / "out")
    with pytest.raises(InputError, match="checksum of model/weights"):
        require_intact_model(last.model)
    assert export(run, tmp_path / "out", 1) == 1
    require_intact_model(tmp_path / "out")


def test_version_1_opens_without_checksums_unless_it_is_cut(tmp_path):
    run = shutil.copytree(FIXTURES / "run-v1", tmp_path / "run")
    checkpoint = checkpoint_to_resume(run)
    assert (checkpoint.step, checkpoint.checksums) == (1, {})
    cut(checkpoint.model / "model.safetensors", random.Random(0))
    with pytest.raises(InputError, match=r"model/model\.safetensors cannot be opened"):
        export(run, tmp_path / "out")


def test_version_2_opens_and_a_later_one_is_refused(tmp_path):
    run = shutil.copytree(FIXTURES / "checkpoint-v2", tmp_path / "run")
    checkpoint = checkpoint_to_resume(run)
    assert (checkpoint.step, checkpoint.position, list(checkpoint.checksums)) == (3, DataPosition(6, [4]), ["weights"])
    (checkpoint.path / "state.json").write_text(json.dumps({"version": 3}))
    with pytest.raises(InputError, match="format version 3; upgrade"):
        checkpoint_to_resume(run)
