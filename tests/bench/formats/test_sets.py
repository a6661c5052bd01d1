"""Detection, ids and subsets, over all formats at once."""

import pickle
import re

import pytest

from clawtree.bench.tasks.sources import load_tasks, scan_tasks, write_subset
from clawtree.core.errors import InputError
from tests.bench.formats.samples import clawgym, every_format, harbor, jobbench, jsonl, load, record, write

IDS = "dock task1 task_00000 named task_00002 first second U1 U2 own task_01_note".split()  # noqa: SIM905


def ids(path):
    return [task.id for task in load(path)]


def test_a_mixed_folder_among_other_files(tmp_path):
    strays = {"notes.md": "# a", "metrics.jsonl": '{"prompt": 1}', "a.csv": "a,b", "rubrics.json": "{}", "b.txt": ""}
    write(every_format(tmp_path), strays)
    clawgym(tmp_path / ".trash/old")
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    tasks = pickle.loads(pickle.dumps(load_tasks(str(tmp_path))))
    assert [task.id for task in tasks] == [tasks.about(index).id for index in range(len(tasks))] == IDS
    formats = {tasks.about(index).format for index in range(len(tasks))}
    assert formats == {"clawgym", "clawgym-jsonl", "harbor", "pinchbench", "jobbench", "officeqa"}
    assert [task.id for task in load_tasks(str(tmp_path), limit=3)] == IDS[:3]
    assert ids(tmp_path / "deep/dock/task.toml") == ids(tmp_path / "deep/dock/tests/..") == ["dock"]


@pytest.mark.parametrize(
    "name", ["own/data_entry.json", "lines.jsonl", "list.json", "pinch/tasks/task_01.md", "office/qa.csv"]
)
def test_a_file_that_is_not_utf8_is_reported_and_not_skipped(tmp_path, name):
    path = every_format(tmp_path) / name
    path.write_text(path.read_text(), "utf-16")
    (bad,) = scan_tasks(str(tmp_path))[1]
    assert bad.detail == f"{path}, line 1: the text is not UTF-8; save it as UTF-8"


def test_files_as_windows_saves_them_read_like_clean_ones(tmp_path):
    clean, saved = load(every_format(tmp_path / "clean")), every_format(tmp_path / "任务 é")
    for path in list(saved.rglob("*")):
        if path.is_file() and path.suffix != ".bin" and path.parent.name != "corpus":
            is_code = path.suffix in (".sh", ".py") or path.name == "Dockerfile"
            text = path.read_text() if is_code else f"\n{path.read_text()}\n\n"
            path.write_text(text, "utf-8-sig", newline="\r\n")
            if not is_code and path.suffix != ".txt":
                path.rename(path.with_suffix(path.suffix.upper()))
    assert load(saved) == clean


def test_shared_ids_get_their_folders_in_front(tmp_path):
    for name, identity in {"dev/a": "x", "eval/a": "x", "eval/b": "y", "train/a": "z", "train/b": "z"}.items():
        clawgym(tmp_path / name, task_id=identity)
    jsonl(tmp_path / "z.jsonl", record(task_id="x"), record(task_id="x"))
    assert ids(tmp_path) == ["dev/x", "eval/x", "eval/y", "train/a/z", "train/b/z", "z.jsonl/1/x", "z.jsonl/2/x"]
    assert ids(tmp_path / "eval") == ["x", "y"]


def test_tasks_that_lost_a_file_are_counted_and_stop_no_other(tmp_path):
    clawgym(tmp_path / "sound")
    (clawgym(tmp_path / "a") / "data_entry.json").unlink()
    (harbor(tmp_path / "b") / "task.toml").unlink()
    (jobbench(tmp_path / "c") / "RUBRICS.json").unlink()
    tasks, bad = scan_tasks(str(tmp_path))
    assert [task.id for task in tasks] == ["sound"]
    assert [(item.id, re.search(r"has no (\w+\.\w+)", item.detail)[1]) for item in bad] == [
        *zip("abc", ("data_entry.json", "task.toml", "RUBRICS.json"), strict=True)
    ]
    with pytest.raises(InputError, match=r"a has no data_entry.*3 of 4 tasks.*tasks list.*tasks check.*--clean"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("other", "holds no task"),
        ("data/a.parquet", "cannot be read as Parquet"),
        ("other/a.zip", "no known task format"),
    ],
)
def test_what_holds_no_tasks_is_named(tmp_path, name, message):
    write(tmp_path, {"data/a.parquet": "", "other/a.zip": ""})
    with pytest.raises(InputError, match=message):
        scan_tasks(str(tmp_path / name))


@pytest.mark.parametrize("start", [0, 1])
def test_a_subset_holds_the_same_tasks(tmp_path, start):
    source = every_format(tmp_path / "all")
    harbor(source / "twin/dock")
    kept = load(source)[start::2]
    write_subset(str(source), [task.id for task in reversed(kept)], tmp_path / "some")
    assert load(tmp_path / "some") == kept
    write_subset(str(tmp_path / "some"), [kept[-1].id], tmp_path / "fewer")
    assert load(tmp_path / "fewer") == kept[-1:]


@pytest.mark.parametrize("name", ["own", "lines.jsonl", "pinch/tasks", "office/qa.csv", "jobs/clerk/task1"])
def test_a_subset_of_one_file_or_task(tmp_path, name):
    source = every_format(tmp_path / "all") / name
    last = load(source)[-1]
    write_subset(str(source), [last.id], tmp_path / "some")
    (copy,) = load(tmp_path / "some")
    assert (copy.id, copy.prompt, copy.files, copy.checker) == (last.id, last.prompt, last.files, last.checker)


def test_a_subset_overwrites_nothing(tmp_path):
    source = str(clawgym(tmp_path / "all/a").parent)
    write(tmp_path / "full", {"mine": ""})
    for wanted, target, message in [
        ("a", "full", "exists"),
        ("a", "all/in", "among"),
        ("b", "new", "no readable task b"),
    ]:
        with pytest.raises(InputError, match=message):
            write_subset(source, [wanted], tmp_path / target)
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["a", "mine"]
