import json
import os
import resource
import shutil
from pathlib import Path

import fsspec
import pytest

from clawtree.api import ClawtreeError, InputError, read_rollouts
from clawtree.core import mirror
from clawtree.core.checkpoints import DataPosition, new_checkpoint
from clawtree.core.images import image_hash, read_image, store_images
from clawtree.core.mirror import Mirror
from clawtree.core.mirror_store import MirrorStore
from clawtree.core.rollout_log import RolloutLog
from clawtree.core.run_folder import RunFolder
from tests.support.commands import wait_until
from tests.support.records import make_call, make_rollout


def contents(folder):
    paths = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def restored(url, folder):
    Mirror(url, folder).restore()
    return contents(folder)


class Run:
    def __init__(self, folder):
        self.folder, self.path, self.log, self.step = folder, folder.path, RolloutLog(folder.path), 0

    def advance(self):
        self.step += 1
        self.log.append(make_rollout([make_call([1], [self.step])], score=self.step))
        self.folder.append_metrics({"step": self.step})
        self.folder.write_summary({"steps": self.step})
        with new_checkpoint(self.path, self.step, DataPosition(), keep=1) as checkpoint:
            (checkpoint.path / "weights").write_bytes(bytes([self.step]) * 5000)


@pytest.fixture
def run(tmp_path):
    with RunFolder(tmp_path / "run", "train") as folder:
        run = Run(folder)
        run.advance()
        yield run
        run.log.close()


@pytest.fixture(params=["", "memory:/"])
def url(request, tmp_path):
    return f"{request.param}{tmp_path}/store"


def test_the_copy_follows_the_run_and_each_byte_is_sent_once(run, url, tmp_path):
    copy = Mirror(url, run.path)
    for _ in range(3):
        run.advance()
        copy.upload()
    assert restored(url, tmp_path / "new") == contents(run.path)
    store, root = fsspec.url_to_fs(url)
    held = store.find(root)
    assert sum(store.size(key) for key in held if "mirror.json" not in key) == sum(
        map(len, contents(run.path).values())
    )
    Mirror(url, tmp_path / "new").upload()
    assert store.find(root) == held


def test_more_images_than_files_may_be_open(run, url, tmp_path):
    limits, room = resource.getrlimit(resource.RLIMIT_NOFILE), max(map(int, os.listdir("/dev/fd"))) + 60
    store_images(run.path, {image_hash(data): data for data in map(bytes, range(1, room + 1))})
    resource.setrlimit(resource.RLIMIT_NOFILE, (room, limits[1]))
    try:
        Mirror(url, run.path).upload()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert restored(url, tmp_path / "new") == contents(run.path)


def test_a_rollout_that_arrives_during_an_upload_brings_its_images(run, url, tmp_path, monkeypatch):
    late, send = [make_rollout([make_call([1], [2])], score=0)], Mirror._parts_of
    late[0].images = {image_hash(b"screen"): b"screen"}

    def sending(*arguments):
        while late:
            run.log.append(late.pop())
        return send(*arguments)

    monkeypatch.setattr(Mirror, "_parts_of", sending)
    Mirror(url, run.path).upload()
    restored(url, tmp_path / "new")
    assert len(list(read_rollouts(tmp_path / "new"))) == 2 and read_image(tmp_path / "new", image_hash(b"screen"))


def test_an_upload_that_fails_leaves_the_last_whole_copy(run, url, tmp_path, monkeypatch):
    copy = Mirror(url, run.path)
    with pytest.raises(ClawtreeError, match="mirror is behind"), monkeypatch.context() as patch, copy.uploading():
        before = contents(run.path)
        run.advance()
        patch.setattr(MirrorStore, "write_index", lambda *_: 1 / 0)
    assert restored(url, tmp_path / "old") == before
    copy.upload()
    assert restored(url, tmp_path / "new") == contents(run.path)


def test_it_uploads_in_the_background(run, url, monkeypatch):
    monkeypatch.setattr(mirror, "EVERY_S", 0.05)
    with Mirror(url, run.path).uploading():
        run.advance()
        wait_until(lambda: "checkpoints/step-000002/weights" in Mirror(url, run.path)._files, 30)


def test_a_copy_is_never_overwritten_by_an_older_or_another_run(run, url, tmp_path):
    older = shutil.copytree(run.path, tmp_path / "older")
    late = Mirror(url, older)
    run.advance()
    Mirror(url, run.path).upload()
    with pytest.raises(InputError, match=r"holds rollouts that .*older lacks"):
        Mirror(url, older).restore()
    with pytest.raises(InputError, match="another run writes"):
        late.upload()


def test_damage_is_named_and_leaves_no_folder(run, tmp_path):
    store = tmp_path / "store"
    Mirror(str(store), run.path).upload()
    next(store.glob("checkpoints/*/weights/*")).write_bytes(b"0" * 5000)
    with pytest.raises(InputError, match="weights is damaged"):
        restored(str(store), tmp_path / "new")
    assert not (tmp_path / "new").exists()
    for index, message in [
        ([], "is damaged"),
        ({"version": 2}, "upgrade"),
        ({"version": 1, "files": {"../x": []}}, "outside its run"),
    ]:
        (store / "mirror.json").write_text(json.dumps(index))
        with pytest.raises(InputError, match=rf"mirror\.json.*{message}"):
            Mirror(str(store), run.path)
    with pytest.raises(InputError, match=r"run\.mirror=nosuch://x cannot be read"):
        Mirror("nosuch://x", run.path)


def test_format_version_1_opens(tmp_path):
    Mirror(str(Path(__file__).parents[1] / "fixtures/mirror-v1"), tmp_path / "run").restore()
    assert [rollout.score for rollout in read_rollouts(tmp_path / "run")] == [1, 2]
    assert (tmp_path / "run/checkpoints/step-000002/weights").read_bytes() == b"\2" * 5000
