"""A field or a file that would change the result is read or refused, in every format."""

import json

import pyarrow
import pytest
from pyarrow import parquet

from clawtree.bench.formats.format import HEAD_BYTES
from clawtree.bench.tasks.sources import scan_tasks
from clawtree.jobs.plan.digests import task_digest
from tests.bench.formats.samples import (
    PINCH,
    RULE,
    clawgym,
    harbor,
    jobbench,
    jsonl,
    load,
    officeqa,
    pinchbench,
    record,
    refusal,
    write,
)


def as_folder(path, **fields):
    return clawgym(path, **fields)


def as_row(path, **fields):
    return jsonl(path / "a.jsonl", record(**fields))


def as_front_matter(path, **fields):
    lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in fields.items())
    return pinchbench(path, PINCH.replace("---\n", f"---\n{lines}", 1))


def as_columns(path, **fields):
    cells = ",".join(map(str, fields.values()))
    return officeqa(path, f"uid,question,answer,{','.join(fields)}\nU,Why?,1,{cells}\n")


@pytest.mark.parametrize("layout", [as_folder, as_row, as_front_matter, as_columns])
def test_unknown_fields_reach_the_checker_and_requests_are_refused(tmp_path, layout):
    (task,) = load(layout(tmp_path / "a", expected="3"))
    assert task.metadata["expected"] == "3"
    for name in ("setup", "services", "timeout", "dockerImage"):
        assert f"`{name.lower()}`" in refusal(layout(tmp_path / name, **{name: "x"}))


@pytest.mark.parametrize("layout", [as_folder, as_row])
def test_metadata_keeps_names_and_types(tmp_path, layout):
    fields = {"answer": 0, "groundTruth": [1], "setup": [], "unset": None, "metadata": {"own": 1}}
    assert load(layout(tmp_path, **fields))[0].metadata == {"own": 1, "answer": 0, "groundTruth": [1], "setup": []}


@pytest.mark.parametrize("layout", [as_folder, as_row])
@pytest.mark.parametrize("name", ["rules", "rule", "rubrics", "rubric"])
def test_a_rubric_is_read_under_each_name(tmp_path, layout, name):
    (criterion,) = load(layout(tmp_path, **{name: [RULE]}))[0].rubric
    assert criterion.levels == {0: "Rude", 0.5: "Curt", 1: "Kind"}


@pytest.mark.parametrize("layout", [as_folder, as_row])
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"rules": [RULE], "rubric": "Be brief."}, "both `rules` and `rubric`"),
        ({"rules": [RULE | {"wieght": 2}]}, "did you mean `weight`"),
        ({"rubrics": {"own": 1}}, "unknown field `own`"),
        ({"rubic": "Be brief."}, "did you mean `rubric`"),
        ({"mcpServers": {"a": {}}}, "did you mean `mcp_servers`"),
        ({"rules": [RULE], "reward_aggregation": "max"}, "`reward_aggregation` is 'max'"),
        ({"answer": 1, "metadata": {"answer": 2}}, "`answer` is given both"),
        ({"events": [{"id": "a", "message": "Hi."}]}, "`events`|dynamic task"),
        ({"simulated_user": {"brief": "Hi."}}, "`simulated_user`|dynamic task"),
        ({"editable_inputs": [1]}, "`editable_inputs` is"),
    ],
)
def test_a_field_that_would_be_lost_is_named(tmp_path, layout, fields, message):
    detail = refusal(layout(tmp_path, **fields))
    assert any(each in detail for each in message.split("|")), detail


@pytest.mark.parametrize(("mode", "parts"), [("code", (True, False)), ("rubric", (False, True))])
def test_a_validation_mode_alone_says_what_scores(tmp_path, mode, parts):
    (task,) = load(clawgym(tmp_path, rules=[RULE], validation_mode=mode))
    assert (bool(task.checker), bool(task.rubric)) == parts


@pytest.mark.parametrize("layout", [as_folder, as_row, as_front_matter])
def test_a_task_says_which_inputs_may_be_edited(tmp_path, layout):
    assert load(layout(tmp_path))[0].editable is None
    assert load(layout(tmp_path, editable_inputs=[]))[0].editable == ()
    assert load(layout(tmp_path, editable_inputs=["./src/", "*.md"]))[0].editable == ("src", "*.md")


def test_the_pipelines_own_labels_leave_a_digest_as_it_was(tmp_path):
    labels = {"bundle_name": "b", "hook_lang": "bash", "origin_template": "t", "validation_mode": "code"}
    assert task_digest(load(as_row(tmp_path, **labels))[0]) == task_digest(load(as_row(tmp_path))[0])


@pytest.mark.parametrize(
    "name",
    ["requirements-dev.txt", "Setup.sh", "Dockerfile", "compose.yaml", "inputs/a.csv", "environment/requirements.txt"],
)
def test_a_file_that_would_not_be_used_is_named(tmp_path, name):
    assert name.partition("/")[0] in refusal(write(clawgym(tmp_path), {name: "", "README.md": ""}))


def test_a_build_context_leaves_out_what_is_ignored(tmp_path):
    files = {"Dockerfile": "FROM x\nCOPY . .", ".dockerignore": "key\n", "key": ""}
    write(clawgym(tmp_path) / "environment", files)
    assert "key" not in load(tmp_path)[0].environment.build


def test_a_rubric_does_not_hide_a_checker_that_nothing_runs(tmp_path):
    folder = clawgym(tmp_path / "a", rules=[RULE])
    (folder / "reward/check.py").rename(folder / "reward/score.py")
    assert "nothing would run reward/score.py" in refusal(folder)
    script = [{"file_path": "reward/score.py", "content": ""}]
    assert "nothing would run" in refusal(as_row(tmp_path, rules=[RULE], hook_code=None, input_files=script))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('{"prompt": "a", "hook_code": "echo 0", "hook_code": "echo 1"}', "`hook_code` is given twice"),
        (record(prompt=[{"role": "user", "content": "a"}]), "`prompt` is a list"),
        (record(reward_files=[{"file_path": "a", "content": "YQ==", "encoding": "base64"}]), "`encoding`"),
        (record(reward_files=[{"file_path": "a", "content": text} for text in "12"]), "has a twice"),
        (record(input_mount_dir="data"), "no input lies in `input_mount_dir`"),
    ],
)
def test_a_row_that_would_be_misread_is_named(tmp_path, row, message):
    assert message in refusal(jsonl(tmp_path / "a.jsonl", row))


def test_the_other_formats_name_what_they_would_lose(tmp_path):
    cut = PINCH.replace("## Expected Behavior", "## Steps\n\nFirst.\n\n## Expected Behavior")
    for path, message in [
        (pinchbench(tmp_path / "a", cut), "the prompt would end at `## steps`"),
        (pinchbench(tmp_path / "b", PINCH.replace("automated: 1", "code: 1")), "unknown field `code`"),
        (jobbench(tmp_path / "c", {"rubrics": [{"rubric": "Sums", "points": 3}]}), "unknown field `points`"),
        (as_columns(tmp_path / "d", source_file="a.txt"), "did you mean `source_files`"),
        (as_columns(tmp_path / "e", Answer="2"), "two columns called answer"),
        (harbor(tmp_path / "f", toml="[agent]\ntimeout_secs = 5\n"), "did you mean `timeout_sec`"),
        (harbor(tmp_path / "g", **{"trajectory.json": "{}"}), "an earlier trajectory"),
    ]:
        assert message in refusal(path)


def test_a_folder_gives_every_task_that_its_files_give(tmp_path):
    long_input = [{"file_path": "a", "content": "x" * HEAD_BYTES}]
    rows = [
        {"prompt": "a", "rule": "Be warm."},
        {"prompt": "b", "rubric": "Be warm."},
        {"prompt": "c", "reward_files": [{"file_path": "check.py", "content": "print(0)"}]},
        {"input_files": long_input, "hook_code": "echo 0", "prompt": "d"},
    ]
    for number, row in enumerate(rows):
        jsonl(tmp_path / f"{number}.jsonl", row)
    write(tmp_path, {"e.md": "---\nid: e\n---\n## Prompt\ne\n## Automated Checks\n```python\ndef grade(): 0\n```\n"})
    assert [task.prompt for task in load(tmp_path)] == list("abcde")


def test_tasks_that_cannot_be_used_are_reported_and_not_passed_over(tmp_path):
    clawgym(tmp_path / "sound")
    clawgym(tmp_path / "disabled/old")
    clawgym(tmp_path / "__disabled/old")
    jsonl(tmp_path / "sums.jsonl", {"prompt": "1 + 1?", "answer": 2})
    write(tmp_path / "first-version", {"task.yaml": "", "run-tests.sh": ""})
    parquet.write_table(pyarrow.Table.from_pylist([record()]), tmp_path / "tasks.parquet")
    parquet.write_table(pyarrow.table({"loss": [1]}), tmp_path / "curves.parquet")
    tasks, bad = scan_tasks(str(tmp_path))
    assert (len(tasks), [item.id for item in bad]) == (1, ["disabled", "first-version", "sums.jsonl", "tasks.parquet"])
