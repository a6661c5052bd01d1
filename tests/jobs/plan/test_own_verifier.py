"""Tasks with no checker and no rubric, which the user's verifier scores."""

import pytest

from clawtree.api import InputError, load_settings
from clawtree.bench.scoring.settings import VerifierSettings
from clawtree.bench.tasks.sources import load_tasks, write_subset
from clawtree.jobs.plan.scoring import require_scorable
from clawtree.jobs.tasks.auditing import audit_tasks, list_entries
from tests.bench.formats.samples import clawgym, jsonl, write

SUM = {"prompt": "What is 2+2?", "answer": "4"}
BOTH_FIXES = "nothing to score it by.*(`hook_code`|verifier=math).*verifier=FILE.py:FUNCTION"


def test_a_task_without_a_checker_needs_a_verifier(tmp_path):
    write(tmp_path / "folder", {"data_entry.json": {"user_query": "What is 2+2?", "answer": "4"}})
    for source in (jsonl(tmp_path / "sums.jsonl", SUM), tmp_path / "folder"):
        tasks = load_tasks(str(source))
        assert tasks[0].metadata == {"answer": "4"}
        require_scorable(VerifierSettings(name="rw.py:good"), tasks)
        with pytest.raises(InputError, match=BOTH_FIXES):
            require_scorable(VerifierSettings(), tasks)


async def test_an_audit_takes_such_a_task_only_with_a_verifier(tmp_path):
    tasks = load_tasks(str(jsonl(tmp_path / "sums.jsonl", SUM)))
    (tmp_path / "rw.py").write_text("def good(attempt):\n    return float(attempt.final_message == '4')\n")
    with pytest.raises(InputError, match=BOTH_FIXES):
        await audit_tasks(tasks, list_entries(tasks, []), load_settings(), "", 0)
    folder = load_tasks(str(write(tmp_path / "folder", {"data_entry.json": {"user_query": "What is 2+2?"}})))
    own = [f"verifier={tmp_path}/rw.py:good"]
    for audited, words, problems in [(folder, [], ["invalid"]), (folder, own, []), (tasks, own, [])]:
        entries = list_entries(audited, [])
        await audit_tasks(audited, entries, load_settings(None, words), "", 0)
        assert (entries[0].problems, entries[0].fault) == (problems, None)


def test_other_files_in_a_folder_of_tasks_do_not_become_tasks(tmp_path):
    clawgym(tmp_path / "sound")
    jsonl(tmp_path / "log.jsonl", {"prompt": "Hi", "completion": "Hello."})
    assert len(load_tasks(str(tmp_path))) == 1
    jsonl(tmp_path / "key.jsonl", SUM)
    with pytest.raises(InputError, match=r"lies among other files.*tasks=\S+key.jsonl and verifier="):
        load_tasks(str(tmp_path))


def test_a_subset_of_such_tasks_loads_with_their_ids(tmp_path):
    source = jsonl(tmp_path / "sums.jsonl", {"prompt": "a"}, {"prompt": "b"})
    write_subset(str(source), ["task_00001"], tmp_path / "kept")
    assert [(task.id, task.prompt) for task in load_tasks(str(tmp_path / "kept"))] == [("task_00001", "b")]
