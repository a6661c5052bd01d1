"""Filling a volume from an image, which happens on the node and must touch none of its other files."""

import os
import shutil

import pytest

from clawtree.actors.sandbox.bubblewrap.keeper import layers


@pytest.fixture
def folders(tmp_path):
    for name in ("layer/data", "volume", "private"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "layer/data/a").write_text("image")
    (tmp_path / "private/a").write_text("node")
    return [str(tmp_path / "layer")], tmp_path / "volume"


def test_no_path_leads_out_of_the_layers(folders):
    image, volume = folders
    layers.fill_if_empty(image, "/../private", str(volume))
    assert not os.listdir(volume)


def test_a_link_that_a_running_container_adds_is_not_followed(folders, tmp_path, monkeypatch):
    image, volume = folders
    copyfile = shutil.copyfile

    def copy_after_the_container(*arguments, **options):
        (volume / "a").symlink_to(tmp_path / "private/a")
        copyfile(*arguments, **options)

    monkeypatch.setattr(shutil, "copyfile", copy_after_the_container)
    layers.fill_if_empty(image, "/data", str(volume))
    assert (tmp_path / "private/a").read_text() == "node"
    assert (volume / "a").read_text() == "image"
