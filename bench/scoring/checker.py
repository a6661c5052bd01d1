"""The command that runs a task's checker, guarded against what the agent left in the workspace."""

import functools
import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from clawtree.bench.task import Checker, Task
from clawtree.core.messages import Message
from clawtree.core.sandboxing import HOME, Command, File

_FOLDER = "/opt/verifier"
_PYTEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test)\.py$")
_PYTEST_SETTINGS = ("pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")


def final_message(transcript: Sequence[Message]) -> str:
    return next((message.content for message in reversed(transcript) if message.role == "assistant"), "")


def checker_command(task: Task, checker: Checker, transcript: Sequence[Message], timeout_s: float) -> Command:
    payload = {
        "task_id": task.id,
        "user_query": task.prompt,
        "metadata": task.metadata,
        "final_message": final_message(transcript),
        "transcript": [vars(message) | {"tool_calls": list(map(vars, message.tool_calls))} for message in transcript],
    }
    if task.fired:
        payload["events"] = [event.id for event in task.fired]
    own_files = {
        "payload.json": File(json.dumps(payload, default=str).encode()),
        "sitecustomize.py": _shipped("checker_site.py"),
        "guard.sh": _shipped("checker_guard.sh"),
        "pytest.ini": File(b"[pytest]\n"),
    }
    return Command(
        ["/bin/sh", f"{_FOLDER}/guard.sh", checker.folder, ":".join(checker.writable), *checker.argv],
        env=_environment(task, checker),
        folders={checker.folder: checker.files, _FOLDER: own_files},
        writable=checker.writable,
        timeout_s=checker.timeout_s or timeout_s,
    )


def _environment(task: Task, checker: Checker) -> dict[str, str]:
    env = {**checker.env, "OPENCLAW_REWARD_PAYLOAD": f"{_FOLDER}/payload.json"}
    if not task.environment.whole_root:  # The guard puts its own folder in front.
        env.setdefault("PYTHONPATH", task.environment.variables.get("PYTHONPATH", ""))
    if PurePosixPath(HOME).is_relative_to(task.workdir):
        env["PYTHONNOUSERSITE"] = "1"  # Python would run the .pth files under ~/.local.
    if PurePosixPath(checker.folder).is_relative_to(task.workdir) and any(map(_PYTEST_FILE.search, checker.files)):
        # pytest looks for its settings and a conftest.py in the folders above the tests, which are the agent's.
        own = (f"{checker.folder}/{name}" for name in _PYTEST_SETTINGS if name in checker.files)
        options = ["-c", next(own, f"{_FOLDER}/pytest.ini"), "--rootdir", task.workdir, "--confcutdir", checker.folder]
        env["PYTEST_ADDOPTS"] = f"{shlex.join(options)} {env.get('PYTEST_ADDOPTS', '')}"
    return env


@functools.cache
def _shipped(name: str) -> File:
    return File((Path(__file__).parents[1] / name).read_bytes())
