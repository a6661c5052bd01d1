"""A small run to mirror, and ways to look at its copy."""

import json
import random
from contextlib import contextmanager

import fsspec

from clawtree.core.storage.checkpoints import DataPosition, new_checkpoint
from clawtree.core.storage.mirror import Mirror
from clawtree.core.storage.rollout_log import RolloutLog
from clawtree.core.storage.run_folder import RunFolder
from tests.support.records import make_call, make_rollout


class Run:
    def __init__(self, folder):
        self.folder = folder
        self.path = folder.path
        self.log = RolloutLog(folder.path)
        self.step = 0

    def add_rollout(self):
        self.log.append(make_rollout([make_call([1], [self.step])], score=self.step))

    def advance(self, size=5000, keep=1):
        self.step += 1
        self.add_rollout()
        self.folder.append_metrics({"step": self.step})
        self.folder.write_summary({"steps": self.step})
        with new_checkpoint(self.path, self.step, DataPosition(), keep) as checkpoint:
            (checkpoint.path / "weights").write_bytes(random.Random(self.step).randbytes(size))


@contextmanager
def run_of_one_step(path):
    with RunFolder(path, "train") as folder:
        run = Run(folder)
        run.advance()
        yield run
        run.log.close()


def contents(folder):
    """The files that are mirrored, which those in `index/` are not."""
    paths = (path for path in folder.rglob("[!.]*") if path.is_file() and path.parent != folder / "index")
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def restored(url, folder):
    Mirror(url, folder).restore()
    return contents(folder)


def indexed(url):
    store, root = fsspec.url_to_fs(url)
    return json.loads(store.cat_file(f"{root}/mirror.json"))["files"]


def strays(url):
    """The objects that the index does not name."""
    store, root = fsspec.url_to_fs(url)
    store.invalidate_cache()
    named = {part["key"] for parts in indexed(url).values() for part in parts}
    return {path.removeprefix(f"{root}/") for path in store.find(root)} - named - {"mirror.json"}
