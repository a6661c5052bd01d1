"""The three programs that score tasks, and their stored results, from which a measure resumes."""

import json
import os
import pwd
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import clawtree.core
from clawtree.core.storage.checksums import checksum_files, checksum_text, file_names

_SCORING_PACKAGES = ("core", "bench", "actors", "jobs")


@dataclass(frozen=True)
class Attempt:
    """One run of a task's tests."""

    score: float | None
    """The reward, or `None` where the runner gave none."""
    detail: str = ""


Attempts = dict[str, Attempt]
"""A runner's two attempts at a task: `untouched` and `solved`."""


@dataclass(frozen=True)
class Runner:
    """A program that takes the number of tasks at once and the tasks, and prints a line of JSON for each."""

    name: str
    argv: list[str]
    version: str
    """What a stored result depends on, beside the task."""
    env: dict[str, str] = field(default_factory=dict)


def harbor_runner(python: str, work: Path) -> Runner:
    show_version = "import importlib.metadata as m; print(m.version('harbor'))"
    found = subprocess.run([python, "-c", show_version], capture_output=True, text=True)
    if found.returncode:
        sys.exit(f"{python} has no Harbor; install `harbor` in a Python 3.12 of its own, and name that with --python")
    argv = [python, "-I", str(Path(__file__).with_name("under_harbor.py")), str(work / "trials")]
    quiet = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    return Runner("harbor", argv, found.stdout.strip(), quiet)


def clawtree_runner(kind: str, settings: list[str], work: Path, user: str | None = None) -> Runner:
    overrides = json.dumps([f"sandbox={kind}", "sandbox.network=true", *settings])
    argv = [sys.executable, "-m", "perf.harbor.under_clawtree", overrides]
    home = work / f"home-{kind}"
    home.mkdir(exist_ok=True)
    env = {"CLAWTREE_CACHE": str(home / "cache")}
    if user:
        account = pwd.getpwnam(user)
        shutil.chown(home, account.pw_uid, account.pw_gid)
        argv = ["setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups", *argv]
        env |= {"HOME": str(home), "USER": user, "DOCKER_CONFIG": str(home)}
    package = Path(clawtree.core.__file__).parents[1]
    sources = [
        path for name in _SCORING_PACKAGES for path in (package / name).rglob("*") if path.suffix in (".py", ".sh")
    ]
    code = checksum_files(package, sorted(str(path.relative_to(package)) for path in sources))
    return Runner(kind, argv, checksum_text(json.dumps([code, overrides, user])), env)


def score(runner: Runner, tasks: dict[str, Path], work: Path, at_once: int) -> dict[str, Attempts]:
    """Return the runner's attempts at each task. It runs only on those that it has not scored as they are now."""
    stored = {task: _result_path(runner, task, work) for task in tasks.values()}
    missing = [str(task) for task, path in stored.items() if not path.exists()]
    if missing:
        argv = [*runner.argv, str(at_once), *missing]
        with subprocess.Popen(argv, env=os.environ | runner.env, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout or ():
                if line.startswith('{"task"'):
                    _store(runner, json.loads(line), stored)
        if process.returncode:
            sys.exit(f"The {runner.name} runner exited with {process.returncode}; the same command resumes")
    return {name: _load(stored[task]) for name, task in tasks.items()}


def _result_path(runner: Runner, task: Path, work: Path) -> Path:
    digest = checksum_text(json.dumps([runner.version, checksum_files(task, file_names(task))]))
    return work / "results" / runner.name / f"{task.name}-{digest[:16]}.json"


def _store(runner: Runner, result: dict[str, Any], stored: dict[Path, Path]) -> None:
    task = Path(result["task"])
    path = stored[task]
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(result["attempts"]))
    partial.replace(path)
    scores = [attempt["score"] for attempt in result["attempts"].values()]
    print(runner.name, task.name, *scores, file=sys.stderr, flush=True)


def _load(path: Path) -> Attempts:
    return {state: Attempt(**attempt) for state, attempt in json.loads(path.read_text()).items()}
