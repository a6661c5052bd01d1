from pathlib import Path

import pytest

from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.plan.private_paths import private_paths
from tests.support.sandbox_suite import SETTINGS, bash

SECRET = [
    ".env",
    "agent/.env.local",
    "agent/prod.env",
    ".git/objects/a",
    "named/answers.txt",
    "mirror/a",
    "sets/b/DATA_ENTRY.JSON",
    "sets/b/solution/solve.sh",
    "harbor/task.toml",
    "harbor/instruction.md",
    "runs/a/run.json",
    "runs/a/.lock",
    "venv/clawtree/bench/suite/tasks.py",
]
OPEN = ["agent/main.py", "agent/config.yaml", "agent/env.py", "agent/data.jsonl", "venv/clawtree/core/a.py"]


async def files_seen(folder, hidden, before_the_command=lambda: None):
    sandboxes = Bubblewrap(SETTINGS, hidden)
    mounts = {"/opt/harness": str(folder)}
    await bash(sandboxes, "true", mounts=mounts)
    before_the_command()
    result = await bash(sandboxes, "cd /opt/harness; grep -Rls content", mounts=mounts)
    await sandboxes.close()
    return sorted(result.stdout.split())


def write(folder, names):
    folder.chmod(0o755)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("content")


async def test_a_harness_shows_its_program_and_no_tasks_runs_or_secrets(tmp_path):
    write(tmp_path, SECRET + OPEN)
    (tmp_path / "other.jsonl").write_text('{"prompt": "content", "hook_code": "echo 0"}')
    (tmp_path / "agent/link").symlink_to("../named")
    settings = load_settings(None, [f"tasks={tmp_path}/named", f"run.mirror={tmp_path}/mirror"])

    def change():
        write(tmp_path, ["runs/later/rollouts"])
        (tmp_path / "agent/prod.env").unlink()

    assert await files_seen(tmp_path, private_paths(settings), change) == sorted(OPEN)


@pytest.mark.parametrize("secrets", [["data_entry.json", "reward/check.py", "solution/solve.sh"], ["tasks.csv"]])
async def test_a_harness_whose_folder_is_the_tasks_keeps_its_program(tmp_path, secrets):
    write(tmp_path, [*secrets, "agent.py"])
    assert await files_seen(tmp_path, [tmp_path]) == ["agent.py"]


async def test_a_named_folder_under_usr_is_empty():
    folder = next(path.parent for path in Path("/usr/share").glob("*/*") if path.parent == path.parent.resolve())
    sandboxes = Bubblewrap(SETTINGS, [folder])
    result = await bash(sandboxes, f"ls -A {folder}")
    await sandboxes.close()
    assert (result.code, result.stdout) == (0, "")
