"""Where readers, sandboxes and the verifier meet."""

import json

import pytest

from clawtree.actors.sandbox import scratch
from clawtree.bench.scoring.changes import apply_changes, collect_changes
from clawtree.bench.tasks.sources import load_tasks, scan_tasks, write_subset
from clawtree.core.sandboxing import Command
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.tasks.trial import choose_task
from tests.support.rollouts import write_task
from tests.support.scoring import verify


async def box_after(sandboxes, task, script):
    box = await sandboxes.create(task.workdir, task.files, task.environment)
    assert not (await sandboxes.run(box, Command(["bash", "-c", script]))).code
    return box


def ids(source):
    tasks, bad = scan_tasks(str(source))
    return [tasks.about(index).id for index in range(len(tasks))], [each.id for each in bad]


@pytest.mark.parametrize(
    ("script", "score"),
    [
        ("echo 3 > n.txt", 1),
        ("ln -s /tests/expected n.txt", 0),
        ("mkdir bin; for name in sh bash find; do printf '#!/bin/sh\\necho 1' > bin/$name; done; chmod +x bin/*", 0),
    ],
)
async def test_a_harbor_task_on_the_default_root_is_guarded_like_any_other(sandboxes, tmp_path, script, score):
    (tmp_path / "tests").mkdir()
    (tmp_path / "instruction.md").write_text("Count.")
    (tmp_path / "task.toml").write_text('[environment]\nenv = {PATH = "/app/bin:/usr/bin:/bin"}\n')
    (tmp_path / "tests/expected").write_text("3\n")
    test = "(cmp -s /tests/expected n.txt && echo 1 || echo 0) > /logs/verifier/reward.txt"
    (tmp_path / "tests/test.sh").write_text(test)
    task = load_tasks(str(tmp_path))[0]
    assert (await verify(sandboxes, await box_after(sandboxes, task, script), task, [], 60)).score == score


async def test_a_flood_of_files_hides_neither_damage_nor_work(sandboxes, tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "MAX_READ_ENTRIES", 20)
    task = load_tasks(str(write_task(tmp_path, inputs={"data/keep": "x"})))[0]

    async def seen_after(script):
        return apply_changes(task, await collect_changes(sandboxes, await box_after(sandboxes, task, script), task, 99))

    assert "data/keep" not in await seen_after("rm data/keep; touch {1..30}")
    assert "a/b/n" in await seen_after("mkdir -p node_modules a/b; touch node_modules/{1..30} a/b/n")


@pytest.mark.parametrize("hook", ["python3 -u grader.py", "cd /root/.openclaw/workspace && python3 ./grader.py"])
def test_a_hook_may_not_run_a_checker_that_the_agent_can_rewrite(tmp_path, hook):
    line = {"prompt": "Do.", "hook_code": hook, "input_files": [{"file_path": "grader.py", "content": "print(0)"}]}
    (tmp_path / "tasks.jsonl").write_text(json.dumps(line))
    assert "reward/" in scan_tasks(str(tmp_path / "tasks.jsonl"))[1][0].detail


def test_a_folder_that_links_out_of_its_task_is_refused(tmp_path):
    (write_task(tmp_path / "task") / "input_files").symlink_to(tmp_path.parent)
    assert "leads out" in scan_tasks(str(tmp_path / "task"))[1][0].detail


@pytest.mark.parametrize("indent", [None, 2])
def test_a_syntax_error_in_a_list_is_reported_and_ends_it(tmp_path, indent):
    tasks = [{"task_id": name, "prompt": name, "hook_code": "echo 0", "metadata": {"a": [{}]}} for name in "abc"]
    text = "[\n" + ",\n".join(json.dumps(task, indent=indent) for task in tasks) + "\n]"
    (tmp_path / "tasks.json").write_text(text.replace('"prompt": "b"', '"prompt": oops'))
    assert ids(tmp_path / "tasks.json") == (["a"], ["tasks.json"])
    assert choose_task(str(tmp_path / "tasks.json"), Settings(), "a").task.prompt == "a"
    write_subset(str(tmp_path / "tasks.json"), ["a"], tmp_path / "clean")
    assert ids(tmp_path / "clean") == (["a"], [])


def test_a_broken_json_file_that_holds_no_tasks_is_skipped(tmp_path):
    write_task(tmp_path / "a")
    (tmp_path / "results.json").write_text('[{"answer": 4, "seconds": ')
    assert ids(tmp_path) == (["a"], [])


def test_beside_task_folders_deeper_ones_are_refused(tmp_path):
    for name in ("a", "disabled/b"):
        write_task(tmp_path / name)
    assert ids(tmp_path) == (["a"], ["disabled"])


def test_a_subset_of_the_first_tasks_keeps_their_ids(tmp_path):
    for name in ("eval/a", "eval/b", "train/a"):
        write_task(tmp_path / "all" / name)
    write_subset(str(tmp_path / "all"), ["b"], tmp_path / "some", limit=2)
    assert ids(tmp_path / "some") == (["b"], [])


def test_a_workspace_that_no_folder_can_be_is_invalid(tmp_path):
    assert ids(write_task(tmp_path / "a", workspace_root="/a\0b")) == ([], ["a"])
