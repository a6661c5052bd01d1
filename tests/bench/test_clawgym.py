import json

import pytest

from clawtree.api import InputError
from clawtree.bench.clawgym import MAX_TASK_BYTES, WORKDIR, ClawGymTasks
from clawtree.core.sandboxing import Environment, File
from tests.support.rollouts import write_task


@pytest.fixture
def folder(tmp_path):
    return write_task(tmp_path / "one", inputs={"input/a b.csv": "x\r\n"}, user_query="Résumé 世界")


def test_a_task_and_a_folder_of_tasks(folder, tmp_path):
    (tmp_path / "README.md").touch()
    (tmp_path / ".git").mkdir()
    (folder / "input_files/output").mkdir()
    (task,) = ClawGymTasks(tmp_path)
    assert task == ClawGymTasks(folder)[0]
    assert (task.id, task.prompt, task.workdir) == ("one", "Résumé 世界", WORKDIR)
    assert task.files == {"input": None, "input/a b.csv": File(b"x\r\n"), "output": None}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them_read_like_clean_ones(folder, encoding):
    clean = ClawGymTasks(folder)[0]
    entry, script = folder / "data_entry.json", folder / "reward/reward.sh"
    text = json.dumps(json.loads(entry.read_text()), indent=1, ensure_ascii=False)
    entry.write_text(f"\n{text}\n\n", encoding, newline="\r\n")
    script.write_text(script.read_text(), encoding, newline="\r\n")
    entry.rename(folder / "Data_Entry.JSON")
    (folder / "input_files").rename(folder / "Input_Files")
    assert ClawGymTasks(folder)[0] == clean


@pytest.mark.parametrize("mount", ["data", f"{WORKDIR}/data/"])
def test_inputs_go_where_the_mount_says(tmp_path, mount):
    assert list(ClawGymTasks(write_task(tmp_path, inputs={"a": ""}, input_mount_dir=mount))[0].files) == ["data/a"]


def test_a_task_declares_its_image_and_network(tmp_path):
    named = write_task(tmp_path / "a", sandbox={"Image": " debian:12 ", "network": True})
    built = write_task(tmp_path / "b")
    for folder in (named, built):
        (folder / "Environment").mkdir()
    (built / "Environment/Dockerfile").write_text("FROM x\n", "utf-8-sig", newline="\r\n")
    tasks = ClawGymTasks(tmp_path)
    assert [task.environment for task in tasks] == [
        Environment("debian:12", network=True),
        Environment(build={"Dockerfile": File(b"FROM x\n")}),
    ]
    assert tasks.needs == {"image": str(named), "network": str(named)}
    (named / "Environment/dockerfile").touch()
    with pytest.raises(InputError, match="names an image, and there is a"):
        ClawGymTasks(tmp_path)


def test_equal_ids_are_told_apart(tmp_path):
    for name in "ab":
        write_task(tmp_path / name, task_id="same")
    assert [task.id for task in ClawGymTasks(tmp_path)] == ["a/same", "b/same"]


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
        (b'{"user_query": "x", "rules": [{}]}', "rubric"),
        (b'{"user_query": "x", "sandbox": "ubuntu"}', "write `sandbox` as"),
        (b'{"user_query": "x", "sandbox": {"network": "false"}}', "write `sandbox` as"),
        (b'{"user_query": "x", "sandbox": {"gpus": 1}}', "write `sandbox` as"),
    ],
)
def test_a_bad_entry_is_named(folder, entry, message):
    (folder / "data_entry.json").write_bytes(entry)
    with pytest.raises(InputError, match=rf"one/data_entry\.json.*{message}"):
        ClawGymTasks(folder)


@pytest.mark.parametrize("name", ["data_entry.json", "reward/reward.sh"])
def test_a_missing_file_is_named(folder, name):
    (folder / name).unlink()
    with pytest.raises(InputError, match=f"one has no {name}"):
        ClawGymTasks(folder.parent)


def test_a_link_out_of_the_task_is_refused(folder):
    (folder.parent / "private").touch()
    (folder / "input_files/link").symlink_to(folder.parent / "private")
    with pytest.raises(InputError, match="out of its task"):
        ClawGymTasks(folder)


def test_an_oversized_task_is_refused(folder):
    with (folder / "input_files/big").open("wb") as file:
        file.truncate(MAX_TASK_BYTES + 1)
    with pytest.raises(InputError, match="limit is 256 MB"):
        ClawGymTasks(folder)
