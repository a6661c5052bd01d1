import time
from dataclasses import dataclass, replace

from clawtree.actors.buffer.task_order import task_index
from clawtree.api import load_settings
from clawtree.bench.tasks.shell_families import ShellTasks
from clawtree.bench.tasks.sources import load_tasks
from clawtree.jobs.plan import overlap
from tests.support.rollouts import write_task


def test_tasks_overlap_by_content_and_not_by_id(tmp_path):
    write_task(tmp_path / "train/a", user_query="Sum the  table.", inputs={"t.csv": "1\n2\n"})
    write_task(tmp_path / "train/b", user_query="Sort it.", inputs={"t.csv": "1\n"})
    write_task(tmp_path / "heldout/a", user_query="Sum the table.", inputs={"t.csv": "3\n"})
    write_task(tmp_path / "heldout/b", user_query="Count it.", inputs={"t.csv": "1\n"})
    write_task(tmp_path / "heldout/c", "echo 0", user_query="sum the\ntable. ", inputs={"t.csv": "\ufeff1\r\n2"})
    training, heldout = (load_tasks(str(tmp_path / name)) for name in ("train", "heldout"))
    assert overlap.find_overlap(training, heldout, seed=0, used=1) == ({"c": "a"}, 2)


def test_the_demo_has_none(caplog):
    caplog.set_level("INFO")
    overlap.warn_of_overlap(
        ShellTasks("train", limit=2000),
        ShellTasks("heldout"),
        load_settings("demo", ["rollouts.train_on_heldout=true"]),
    )
    assert not caplog.records


@dataclass(frozen=True)
class SlowTasks(ShellTasks):
    """The fifth task to be trained on is a held-out one."""

    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        time.sleep(0.001)
        if index == task_index(4, len(self), 0):
            return replace(ShellTasks("heldout")[3], id="twin")
        return super().__getitem__(index)


def test_of_very_many_generated_tasks_those_that_the_run_will_use_are_searched(monkeypatch, caplog):
    monkeypatch.setattr(overlap, "ALL_TASKS_S", 0)
    monkeypatch.setattr(overlap, "USED_TASKS_S", float("inf"))
    assert overlap.find_overlap(SlowTasks("train"), ShellTasks("heldout"), 0, 70) == ({"delete-heldout-3": "twin"}, 70)
    monkeypatch.setattr(overlap, "USED_TASKS_S", 0)
    caplog.set_level("INFO")
    overlap.warn_of_overlap(
        SlowTasks("train"), ShellTasks("heldout"), load_settings("demo", ["rollouts.train_on_heldout=true"])
    )
    assert "of the 70 tasks to be trained on were checked" in caplog.text
