"""A checkpoint holds the step at which it was asked for, whatever training does while it is written."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM

from clawtree.core.storage.checksums import checksum_files, file_names
from clawtree.trainer import snapshot as snapshots
from clawtree.trainer.host_memory import available_bytes
from clawtree.trainer.model import tensor_files
from clawtree.trainer.model.policy import Placement
from tests.support.ranks import running_ranks
from tests.support.records import random_groups
from tests.support.training import saved_beside_a_step, small_trainer


def contents(folder):
    return checksum_files(folder, file_names(folder))


@pytest.mark.parametrize("lora_rank", [None, 2])
def test_a_step_before_the_writing_changes_nothing(tiny_model, tmp_path, lora_rank):
    trainer = small_trainer(tiny_model, Placement(), lora_rank=lora_rank)
    for name in ("at-once", "late", "next"):
        (tmp_path / name).mkdir()
    trainer.snapshot().write(tmp_path / "at-once")
    late = trainer.snapshot()
    trainer.step(random_groups(random.Random(1)))
    late.write(tmp_path / "late")
    trainer.snapshot().write(tmp_path / "next")
    assert contents(tmp_path / "at-once") == contents(tmp_path / "late") != contents(tmp_path / "next")


def test_one_writer_copies_a_small_part_at_a_time(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(tensor_files, "SMALL_FILE_BYTES", 1)
    trainer = small_trainer(tiny_model, Placement())
    trainer.step(random_groups(random.Random(1)))
    trainer.snapshot().write(tmp_path)
    sizes = [path.stat().st_size for path in tmp_path.glob("optimizer*.safetensors")]
    assert max(sizes) < sum(sizes) / 4
    with tensor_files.open_tensors(tmp_path, "optimizer") as stored:
        assert all(stored[f"{name}/exp_avg"][...].equal(each[0]) for name, each in trainer.optimizer.moments.items())
    saved = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    torch.testing.assert_close(dict(saved.named_parameters()), dict(trainer.weights()), rtol=0, atol=0)


def test_without_room_for_a_copy_the_update_waits_for_the_writing(tiny_model, tmp_path, monkeypatch):
    trainer = small_trainer(tiny_model, Placement())
    for name in ("at-once", "late"):
        (tmp_path / name).mkdir()
    trainer.snapshot().write(tmp_path / "at-once")
    late = trainer.snapshot()
    with ThreadPoolExecutor() as threads:

        def no_memory():
            threads.submit(late.write, tmp_path / "late")
            return 0

        monkeypatch.setattr(snapshots, "available_bytes", no_memory)
        trainer.step(random_groups(random.Random(1)))
        assert contents(tmp_path / "at-once") == contents(tmp_path / "late")


@pytest.mark.parametrize(
    ("controller", "limit_file", "no_limit", "counters"),
    [
        ("", "memory.max", "max", "anon 300\nfile 500\nshmem 100\n"),
        ("memory", "memory.limit_in_bytes", str(2**63), "total_rss 300\ntotal_cache 500\ntotal_shmem 100\n"),
    ],
)
def test_the_room_for_a_copy_is_what_the_job_has_left(tmp_path, controller, limit_file, no_limit, counters):
    (tmp_path / "cgroup").write_text(f"3:pids:/other\n0:{controller}:/job/step/task\n")
    for name, limit in {"job": "1000", "job/step": no_limit}.items():
        folder = tmp_path / controller / name
        folder.mkdir(parents=True)
        (folder / limit_file).write_text(f"{limit}\n")
        (folder / "memory.stat").write_text(counters)
    assert available_bytes(tmp_path / "cgroup", tmp_path) == 600


@pytest.mark.slow
def test_two_ranks_write_while_they_train_and_stay_in_step_when_one_cannot(tiny_model, tmp_path):
    with running_ranks(tmp_path, 2) as on_two:
        assert on_two(saved_beside_a_step, tiny_model, tmp_path / "both") == [None, None]
        assert contents(tmp_path / "both/at-once") == contents(tmp_path / "both/late")
        (tmp_path / "one/late/optimizer-00002-of-00002.safetensors").mkdir(parents=True)
        first, second = on_two(saved_beside_a_step, tiny_model, tmp_path / "one")
        assert first is None and second == SafetensorError.__name__
