import os

import pytest
import ray

from clawtree.actors.model_files.delivery import ModelSource
from clawtree.actors.model_files.folder_transfer import CHUNK_BYTES
from clawtree.actors.runtime.cluster import ray_cluster
from clawtree.actors.runtime.settings import RaySettings


def test_a_hub_name_and_a_folder_that_is_here_are_used_as_they_are(tiny_model):
    for model in ("Qwen/Qwen3-8B", str(tiny_model)):
        assert ModelSource.of(model, "no node").here() == model


@pytest.mark.slow
def test_a_node_whose_folder_differs_gets_a_copy_once(tmp_path, monkeypatch):
    files = {"config.json": b"{}", "empty": b"", "model.safetensors": os.urandom(CHUNK_BYTES + 1)}
    (folder := tmp_path / "model").mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    with ray_cluster(RaySettings(dashboard=False)):
        monkeypatch.setenv("CLAWTREE_CACHE", str(tmp_path / "cache"))
        source = ModelSource.of(str(folder), ray.get_runtime_context().get_node_id())
        os.utime(folder / "config.json", (0, 0))
        whole, light = source.here(), source.here(weights=False)
    assert {path.name: path.read_bytes() for path in (tmp_path / whole).iterdir()} == files
    assert sorted(os.listdir(light)) == ["config.json", "empty"]
    assert source.here() == whole != str(folder)
