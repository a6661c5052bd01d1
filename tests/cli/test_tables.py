"""Whole runs on tables and on several sources, and their how-tos as written."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support.chat_server import running_chat_server
from tests.support.commands import metrics, run_json
from tests.support.manual import follow
from tests.support.tables import write_sums


@pytest.mark.slow
def test_the_how_tos_table_passes_its_audit(tmp_path):
    printed = follow("docs/how-to/table.md", tmp_path, "1.", "2.")
    assert "task_00002" in printed
    assert re.search(r"^clean +20$", printed, re.MULTILINE)


@pytest.mark.slow
def test_a_table_is_scored_on_a_machine_without_bubblewrap(tmp_path):
    def answer(request):
        number = int(request["messages"][-1]["content"].split()[0])
        message = {"role": "assistant", "content": f"That makes {number + number % 2} in all."}
        return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}

    (tmp_path / "bin").mkdir()
    for program in Path(shutil.which("bash")).parent.iterdir():
        if program.name not in ("bwrap", "docker"):
            (tmp_path / "bin" / program.name).symlink_to(program)
    with write_sums(tmp_path / "sums.jsonl", 8).open("a") as file:
        file.write('\n{"question": "9 + 1?"}\n')
    with running_chat_server("key", "scripted", answer) as server:
        words = ["tasks=sums.jsonl", "verifier=math", "tasks.skip_unreadable=true", f"endpoint={server.url}"]
        env = {"CLAWTREE_ENDPOINT_KEY": "key", "PATH": str(tmp_path / "bin")}
        summary = run_json(tmp_path, "eval", *words, "ray.dashboard=false", env=env)
    assert summary["scores"] == {"chat": {f"task_0000{number}": [number % 2] for number in range(8)}}
    assert list(summary["skipped"]) == ["task_00008"]


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_the_how_tos_table_gains_30_points(tmp_path):
    follow("docs/how-to/table.md", tmp_path, "1.", "3.", online=True)
    summary = json.loads((tmp_path / "runs/sums/summary.json").read_text())
    assert summary["heldout_after"] - summary["heldout_before"] >= 0.3
    assert (summary["faulted"], summary["logprob_gap"] < 1e-3) == (0, True)


@pytest.mark.long
def test_the_how_tos_sources_train_in_one_run(tmp_path):
    printed = follow("docs/how-to/sources.md", tmp_path, "1.", "2.", online=True)
    assert '"source/maths/heldout"' in printed and '"source/agent/heldout"' in printed
    steps = metrics(tmp_path / "runs/mix")  # A quick group may train a step before a slow one, so only totals hold.
    parts = ["source/maths", "harness/chat", "source/agent", "harness/shell"]
    assert [sum(step.get(f"{part}/rollouts", 0) for step in steps) for part in parts] == [16, 16, 8, 8]
    assert steps[-1]["faulted"] == 0
