"""Unpacking layers from archives that are odd or unsafe."""

import os
import stat
import subprocess
import tarfile
from pathlib import Path

import pytest

from clawtree.actors.sandbox.bubblewrap.ids import as_image_root
from clawtree.actors.sandbox.images import unpacker
from clawtree.core.sandboxing import PYTHON
from tests.support.registry import entry, layer


def unpack(folder, files, form="stacked"):
    command = [PYTHON, "-I", "-S", "-c", Path(unpacker.__file__).read_text(), str(folder), "65536", form]
    return subprocess.run(as_image_root(command), input=layer(files), capture_output=True, check=False)


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_no_path_or_link_leads_out_of_the_layer(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "file").write_text("mine")
    files = {"../outside/file": "up", f"{outside}/other": "absolute"}
    files |= {entry("link", tarfile.SYMTYPE, linkname=str(outside)): "", "link/file": "through", "link/.wh.gone": ""}
    files[entry("disk", tarfile.BLKTYPE, devmajor=8)] = ""
    assert unpack(tmp_path / "layer", files).returncode == 0
    assert (tmp_path / f"layer{outside}/file").read_text() == "through"
    assert not os.path.lexists(tmp_path / "layer/disk")

    linked = unpack(tmp_path / "second", {entry("twin", tarfile.LNKTYPE, linkname=f"{outside}/file"): ""})
    assert b"FileNotFoundError" in linked.stderr
    assert names(outside) == ["file"] and (outside / "file").read_text() == "mine"
    assert (outside / "file").stat().st_nlink == 1


def test_a_whiteout_hides_nothing_of_its_own_layer(tmp_path):
    files = {"a": "kept", ".wh.a": "", ".wh.b": "", ".wh.c": "", "c/new": ""}
    assert unpack(tmp_path / "layer", files).returncode == 0
    assert (tmp_path / "layer/a").read_text() == "kept"
    assert stat.S_ISCHR((tmp_path / "layer/b").lstat().st_mode)
    assert os.getxattr(tmp_path / "layer/c", "user.overlay.opaque") == b"y"


@pytest.mark.parametrize("marker_first", [True, False])
def test_in_a_flat_folder_whiteouts_delete(tmp_path, marker_first):
    unpack(tmp_path / "root", {"gone/deep": "", "d/old": "", "d/sub/old": "", "kept": "", "swapped/old": ""}, "flat")
    upper = [("d/.wh..wh..opq", ""), ("d/sub/new", ""), (".wh.gone", ""), ("swapped", "")]
    assert unpack(tmp_path / "root", dict(upper if marker_first else upper[::-1]), "flat").returncode == 0
    assert names(tmp_path / "root") == ["d", "d/sub", "d/sub/new", "kept", "swapped"]
