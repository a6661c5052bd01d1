"""Named checks for a task whose checker prints only a score, and which states the workspace that it expects."""

from collections.abc import Mapping

from clawtree.bench.scoring.changes import apply_changes, with_folders
from clawtree.bench.tasks.task import Task
from clawtree.core.records.rollout import Changes


def expected_checks(task: Task, changes: Changes) -> dict[str, float]:
    """Return a named check for each path that the task expects, and one that the workspace holds nothing else."""
    expected: Mapping[str, str | None] = task.expected or {}
    found = apply_changes(task, changes)
    checks = {}
    for name, text in expected.items():
        file = found.get(name)
        if text is None:
            checks[f"{name} is a folder"] = name in found and file is None
        else:
            holds_text = file is not None and not file.link and file.data.rstrip(b"\n") == text.encode()
            checks[f"{name} has the right text"] = holds_text
    checks["nothing else is there"] = {*found, *changes.left_out} <= with_folders(dict.fromkeys(expected)).keys()
    return {name: float(passed) for name, passed in checks.items()}
