import os

import pytest

from clawtree.actors.model_files.local import Compute
from clawtree.trainer.cpu import cores
from clawtree.trainer.model import spare_cores
from clawtree.trainer.model.loading import load_model


@pytest.mark.parametrize(
    ("files", "threads", "lends"),
    [
        ({}, 12, True),
        ({"cpu.max": "max 100000\n"}, 12, True),
        ({"cpu.max": "2400000 100000\n"}, 12, True),
        ({"cpu.max": "400000 100000\n"}, 2, False),
        ({"cpu.max": "50000 100000\n"}, 1, False),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 12, True),
        ({"cpu/cpu.cfs_quota_us": "600000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3, False),
    ],
)
def test_a_container_takes_no_more_threads_than_its_quota_however_idle_its_host(
    tmp_path, tiny_model, monkeypatch, files, threads, lends
):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    model = load_model(tiny_model, "float32", "cpu")
    monkeypatch.setattr(cores, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(24)))
    monkeypatch.setattr(spare_cores, "MIN_PARAMETERS", 0)
    assert Compute("cpu", "float32", share=0.5).threads() == threads
    spare_cores.SpareCores(threads).lend_to(model)
    assert bool(model.model.layers[0]._forward_pre_hooks) == lends
