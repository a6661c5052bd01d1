import json

import pytest

from clawtree.bench.tasks.sources import load_tasks, scan_tasks
from clawtree.bench.tasks.task import Criterion
from clawtree.core.errors import InputError
from clawtree.core.sandboxing import File
from tests.bench.formats.samples import CHECK, RULE, jsonl, load, record, refusal, score, write


def files(**contents):
    return [{"file_path": name, "content": content} for name, content in contents.items()]


async def test_each_variant_runs_with_its_checker_out_of_sight(sandboxes, tmp_path):
    skill = {"task_id": "skill", "hook_code": 'set -e\r\npython3 reward/check.py "$PWD"', "input_mount_dir": "input"}
    inputs = {"input/é.csv": "a\r\n"}
    path = jsonl(
        tmp_path / "a.jsonl",
        record(origin_template="---\nid: from_template\n---"),
        record(**skill, input_files=files(**inputs), reward_files=files(**{"reward/check.py": CHECK})),
        record(hook_code="python3 grader.py .", input_files=files(**inputs, **{"grader.py": CHECK})),
        record(hook_code=None),
    )
    tasks = load(path)
    assert [task.id for task in tasks] == ["from_template", "skill", "task_00002", "task_00003"]
    for task in tasks:
        assert (task.prompt, task.files) == ("Do\u2028世界.", {"input/é.csv": File(b"a\r\n")})
        assert (await score(sandboxes, task, "touch done")).score == 0.5


@pytest.mark.parametrize("fields", [{"rules": [RULE]}, {"rule": RULE}, {"rule": json.dumps([RULE])}])
def test_rules_and_categories(tmp_path, fields):
    tasks = load_tasks(str(jsonl(tmp_path / "a.jsonl", record(category="Bills", macro_category="Analysis", **fields))))
    assert tasks[0].rubric == (Criterion("Tone", "Tone", {0: "Rude", 0.5: "Curt", 1: "Kind"}, file="out/a.md"),)
    assert (tasks.about(0).category, tasks.needs) == ("Analysis", {"judge": f"{tmp_path}/a.jsonl:1"})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"prompt": "a", ', "invalid: {}, line 3: this is not JSON"),
        ("[1]", "a task must be an object"),
        (record(prompt=None), "line 3 has no `prompt`"),
        (record(hook_lang="ruby"), "unsupported: {}, line 3: hook_lang ruby is not supported"),
        (record(input_files=[]), "runs reward/test.py, which is not among"),
        (record(input_files=files(**{"reward/a.py": ""}), hook_code=""), "which nothing runs; add `hook_code`"),
        (record(input_files=files(**{"../a": ""})), "../a is outside"),
        (record(input_files=files(**{"/root/.openclaw/workspace2/a": ""})), "is outside"),
        (record(input_files=files(**{"a\0": ""})), "cannot be a file's name"),
        (record(input_files=files(**{"a/b": "", "a": ""})), "a is both a file and the folder of a/b"),
        (record(input_files=files(a=None)), "a has no `content`"),
    ],
)
def test_a_bad_line_is_named_and_stops_no_other(tmp_path, line, message):
    path = jsonl(tmp_path / "a.jsonl", record(), "", line, record())
    tasks, (bad,) = scan_tasks(str(path))
    assert message.format(path) in refusal(path)
    assert (bad.id, bad.path) == ("task_00001", f"{path}:3")
    assert [(task.id, tasks.about(i).path[-2:]) for i, task in enumerate(tasks)] == [
        ("task_00000", ":1"),
        ("task_00002", ":4"),
    ]


def test_a_line_in_another_encoding_stops_no_other(tmp_path):
    path = jsonl(tmp_path / "a.jsonl", record())
    path.write_bytes(b'{"task_id": "bad", "prompt": "caf\xe9"}\n' + path.read_bytes())
    tasks, (bad,) = scan_tasks(str(path))
    assert (len(list(tasks)), bad.id) == (1, "bad")
    assert "line 1: the text is not UTF-8" in bad.detail


def test_a_list_is_read_up_to_its_syntax_error(tmp_path):
    path = write(tmp_path, {"a.json": f'[\n{json.dumps(record())},\n{{\n"prompt": }}\n]'}) / "a.json"
    assert len(list(scan_tasks(str(path))[0])) == 1
    assert "a.json, line 4: this is not JSON" in refusal(path)


def test_a_file_that_changes_under_a_run_is_not_misread(tmp_path):
    tasks = load_tasks(str(jsonl(tmp_path / "a.jsonl", record(task_id="a"))))
    jsonl(tmp_path / "a.jsonl", record(task_id="b"))
    with pytest.raises(InputError, match="has changed since"):
        tasks[0]
