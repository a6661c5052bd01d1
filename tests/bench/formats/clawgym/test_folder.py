import json

import pytest

from clawtree.bench.formats.clawgym import folder as reader
from clawtree.bench.formats.clawgym.entry import WORKDIR
from clawtree.bench.formats.files import MAX_TASK_BYTES
from clawtree.bench.tasks.sources import load_tasks
from clawtree.bench.tasks.task import Criterion
from clawtree.core.errors import InputError
from clawtree.core.sandboxing import Environment, File
from tests.bench.formats.samples import CHECK, RULE, clawgym, load, score, write
from tests.support.paths import FIXTURES
from tests.support.rollouts import write_task


@pytest.fixture
def folder(tmp_path):
    return write_task(tmp_path / "one", inputs={"input/a b.csv": "x\r\n"}, user_query="Résumé 世界")


def test_a_task_and_a_folder_of_tasks(folder, tmp_path):
    (tmp_path / "README.md").touch()
    (tmp_path / ".git").mkdir()
    (folder / "input_files/output").mkdir()
    (task,) = load(tmp_path)
    assert task == load(folder)[0]
    assert (task.id, task.prompt, task.workdir) == ("one", "Résumé 世界", WORKDIR)
    assert task.files == {"input": None, "input/a b.csv": File(b"x\r\n"), "output": None}


def test_files_as_windows_saves_them_read_like_clean_ones(folder):
    encoding = "utf-8-sig"
    clean = load(folder)[0]
    entry, script = folder / "data_entry.json", folder / "reward/reward.sh"
    text = json.dumps(json.loads(entry.read_text()), indent=1, ensure_ascii=False)
    entry.write_text(f"\n{text}\n\n", encoding, newline="\r\n")
    script.write_text(script.read_text(), encoding, newline="\r\n")
    entry.rename(folder / "Data_Entry.JSON")
    (folder / "input_files").rename(folder / "Input_Files")
    assert load(folder)[0] == clean


@pytest.mark.parametrize("mount", ["data", f"{WORKDIR}/data/"])
def test_inputs_go_where_the_mount_says(tmp_path, mount):
    assert list(load(write_task(tmp_path, inputs={"a": ""}, input_mount_dir=mount))[0].files) == ["data/a"]


def test_a_task_declares_its_image_and_network(tmp_path):
    named = write_task(tmp_path / "a", sandbox={"Image": " debian:12 ", "network": True})
    built = write_task(tmp_path / "b")
    for folder in (named, built):
        (folder / "Environment").mkdir()
    (built / "Environment/Dockerfile").write_text("FROM x\n", "utf-8-sig", newline="\r\n")
    tasks = load_tasks(str(tmp_path))
    assert [task.environment for task in tasks] == [
        Environment("debian:12", network=True),
        Environment(build={"Dockerfile": File(b"FROM x\n")}),
    ]
    assert tasks.needs == {"image": str(named), "network": str(named)}
    (named / "Environment/dockerfile").touch()
    with pytest.raises(InputError, match="names an image, and there is a"):
        load(tmp_path)


def test_equal_ids_are_told_apart(tmp_path):
    for name in "ab":
        write_task(tmp_path / name, task_id="same")
    assert [task.id for task in load(tmp_path)] == ["a/same", "b/same"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (b'{\n"user_query": }', "line 2: this is not JSON"),
        (b"[]", "one JSON object"),
        (b'{"user_query": " "}', "no `user_query`"),
        (b'{"user_query": "caf\xe9"}', "save it as UTF-8"),
        (b'{"user_query": "x", "input_mount_dir": "../x"}', "outside"),
        (b'{"user_query": "x", "input_mount_dir": "/etc"}', "outside"),
        (b'{"user_query": "x", "mcp_servers": {"a": {"command": "a", "args": "b"}}}', "write `mcp_servers` as"),
        (b'{"user_query": "x", "mcp_servers": {"a": {"url": "b"}}}', "write `mcp_servers` as"),
        (b'{"user_query": "x", "rules": [{}]}', "rule 1 has no `rule`"),
        (b'{"user_query": "x", "rules": [{"scores": {"2": "a"}}]}', "from 0 to 1"),
        (b'{"user_query": "x", "rules": [{"rule": "a", "file_path": "../b"}]}', "outside"),
        (b'{"user_query": "x", "timeout_s": 0}', "`timeout_s` is 0"),
        (b'{"user_query": "x", "code_weight": true}', "`code_weight` is True"),
        (b'{"user_query": "x", "format_version": 3}', "format_version 3 is not supported"),
        (b'{"user_query": "x", "sandbox": "ubuntu"}', "write `sandbox` as"),
        (b'{"user_query": "x", "sandbox": {"network": "false"}}', "write `sandbox` as"),
        (b'{"user_query": "x", "sandbox": {"gpus": 1}}', "write `sandbox` as"),
    ],
)
def test_a_bad_entry_is_named(folder, entry, message):
    (folder / "data_entry.json").write_bytes(entry)
    with pytest.raises(InputError, match=rf"one/data_entry\.json.*{message}"):
        load(folder)


@pytest.mark.parametrize("name", ["data_entry.json", "reward/reward.sh"])
def test_a_missing_file_is_named(folder, name):
    (folder / name).unlink()
    with pytest.raises(InputError, match=f"one has no {name}"):
        load(folder.parent)


def test_a_link_out_of_the_task_is_refused(folder):
    (folder.parent / "private").touch()
    (folder / "input_files/link").symlink_to(folder.parent / "private")
    with pytest.raises(InputError, match="out of its task"):
        load(folder)


def test_an_oversized_task_is_refused(folder):
    with (folder / "input_files/big").open("wb") as file:
        file.truncate(MAX_TASK_BYTES + 1)
    with pytest.raises(InputError, match="limit is 256 MB"):
        load(folder)


async def test_the_first_version_of_the_format_still_loads_and_runs(sandboxes):
    count, greet = load(FIXTURES / "tasks-v1")
    assert (count.id, count.metadata, count.rubric) == ("count-lines", {"category": "analysis"}, ())
    assert (greet.id, greet.code_weight, greet.timeout_s) == ("greet", 0.5, 60)
    assert greet.rubric == (Criterion("Tone", "Tone", {0: "It is rude.", 1: "It is warm."}, 2, "output/note.txt"),)
    for task in (count, greet):
        assert [(await score(sandboxes, task, solve=solve)).score for solve in (False, True)] == [0, 1]


async def test_only_the_stock_script_is_passed_over(sandboxes, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_STOCK_SCRIPT", reader._digest("set -e\necho 0.25\n"))
    scripts = {"a": "\ufeffset -e\r\n\r\necho 0.25", "b": "set -e\necho 0.75\n"}
    for name, script in scripts.items():
        write(tmp_path / name, {"data_entry.json": {"user_query": "x"}, "reward/reward.sh": script})
        write(tmp_path / name, {"reward/check.py": CHECK})
    stock, own = [await score(sandboxes, task, "touch done") for task in load(tmp_path)]
    assert (stock.score, stock.checks, own.score) == (0.5, {"done": 1, "b": 0}, 0.75)


@pytest.mark.parametrize(
    ("aggregation", "expected"),
    [
        (None, (True, 1, None)),
        ("average_code_and_rubric", (True, 1, 0.5)),
        ("code_only", (True, 0, None)),
        ("rubric_only", (False, 1, None)),
    ],
)
def test_the_skill_variant_says_how_to_mix(tmp_path, aggregation, expected):
    tasks = load_tasks(str(clawgym(tmp_path, rules=[RULE], reward_aggregation=aggregation)))
    assert (bool(tasks[0].checker), len(tasks[0].rubric), tasks[0].code_weight) == expected
    assert ("judge" in tasks.needs) == bool(expected[1])


def test_a_rubric_needs_no_checker_and_may_be_in_the_old_form(tmp_path):
    old = [{"name": "Tone", "target_file": f"{WORKDIR}/a.md", "rule": "Be kind"}]
    (task,) = load(write(tmp_path, {"data_entry.json": {"user_query": "x", "rubrics": old}}))
    assert (task.checker, task.rubric) == (None, (Criterion("Tone", "Be kind", file="a.md"),))


@pytest.mark.parametrize(
    ("fields", "workdir", "prompt"),
    [
        ({"input_mount_dir": "/w/input", "mount_root": "/w"}, "/w", "{{input_dir}}/a"),
        ({"input_mount_dir": "input", "workspace_root": "/w/"}, "/w", "{{input_dir}}/a"),
        ({"input_mount_dir": f"{WORKDIR}/input", "workspace_root": "/w"}, WORKDIR, "{{input_dir}}/a"),
        ({"input_mount_dir": "{{input_dir}}"}, WORKDIR, "input/a"),
    ],
)
def test_the_skill_variants_paths(tmp_path, fields, workdir, prompt):
    (task,) = load(clawgym(tmp_path, user_query="{{input_dir}}/a", **fields))
    assert (task.workdir, task.checker.argv[-1], task.prompt) == (workdir, workdir, prompt)
    assert list(task.files) == ["input/a.bin"]


def test_a_bad_solution_does_not_refuse_a_task(tmp_path, caplog):
    folder = write(clawgym(tmp_path / "a"), {"solution/solve.sh": "true"})
    (folder / "solution/venv").symlink_to(tmp_path)
    (task,) = load(folder)
    assert task.solution is None
    assert "solution/venv is a link" in caplog.text
