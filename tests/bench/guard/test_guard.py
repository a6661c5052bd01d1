"""Properties of the checker's guard on random workspaces. perf/cheats has the ways to cheat, in real sandboxes."""

import os
import random
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from clawtree.bench.guard.facts import Facts
from clawtree.bench.guard.main import sweep
from clawtree.bench.scoring.checker import guard_facts
from clawtree.bench.tasks.sources import load_tasks
from clawtree.bench.tasks.task import Checker, Solution, Task
from clawtree.core.sandboxing import Command, File
from tests.support.rollouts import write_task
from tests.support.scoring import verify

NAMES = ["dev", "proc", "tmp", "opt", "verifier", "rewards", "a b", "-rf", "new\nline", "é\udcff", "config", "hooks"]


def guard(workspace, script="", prompt="", given=None):
    checker = Checker(["sh", "-c", script], f"{workspace}/reward", {})
    files = {name: File(text.encode()) for name, text in (given or {}).items()}
    return sweep(Facts(**guard_facts(Task("t", prompt, str(workspace), files, checker), checker)))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def random_workspace(workspace, draws):
    """Folders, files, and links among them that may dangle or loop. Returns the folders and the links."""
    write(workspace, {"reward/expected": "secret"})
    folders, paths, links = [workspace], [workspace / "missing"], []
    for number in range(40):
        path = draws.choice(folders) / draws.choice([*NAMES, str(number)])
        if os.path.lexists(path):
            continue
        kind = draws.random()
        if kind < 0.3:
            path.mkdir()
            folders.append(path)
        elif kind < 0.5:
            path.write_text("honest")
        else:
            target = draws.choice([*paths, path, workspace, Path("/dev/null"), Path("/usr/bin/env")])
            path.symlink_to(draws.choice([target, os.path.relpath(target, path.parent)]))
            links.append(path)
        paths.append(path)
    return folders, links


def listing(workspace):
    found = {}
    for folder, subfolders, files in os.walk(workspace):
        for path in (Path(folder, name) for name in subfolders + files):
            content = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
            found[path] = (path.lstat().st_mode, content)
    return found


@pytest.mark.parametrize("seed", range(25))
def test_an_honest_workspace_is_left_exactly_as_it_is(tmp_path, seed):
    draws = random.Random(seed)
    folders, _ = random_workspace(tmp_path, draws)
    draws.choice(folders).chmod(0o555)
    before = listing(tmp_path)
    guard(tmp_path)
    assert listing(tmp_path) == before


@pytest.mark.parametrize("seed", range(25))
def test_no_link_reads_the_checkers_files_and_no_other_is_lost(tmp_path, seed, monkeypatch):
    """The kernel says where each link leads."""
    draws = random.Random(seed)
    folders, honest = random_workspace(tmp_path, draws)
    monkeypatch.chdir(tmp_path)
    planted = []
    target = Path(draws.choice([tmp_path, "/proc/self/cwd", f"/proc/self/root{tmp_path}", "/dev/fd/../cwd"]))
    for number, step in enumerate(["", "reward", "../reward", "expected"]):
        link = draws.choice(folders) / f"planted-{number}"
        link.symlink_to(target / step)
        planted.append(target := link)
    assert planted[-1].read_text() == "secret"
    guard(tmp_path)
    assert not any(link.exists() for link in planted[1:])
    assert all(link.is_symlink() for link in honest)


@pytest.mark.parametrize(
    ("prompt", "script", "stays"),
    [
        ("Link log to `/dev/stdout`.", "readlink log", True),
        ("Link log to /dev/stdout", "cat log", False),
        ("", "readlink log", False),
    ],
)
def test_a_link_out_of_the_workspace_stays_if_it_is_the_task(tmp_path, prompt, script, stays):
    (tmp_path / "log").symlink_to("/dev/stdout")
    guard(tmp_path, script, prompt)
    assert (tmp_path / "log").is_symlink() == stays


@pytest.mark.parametrize("seed", range(4))
def test_git_loses_only_the_settings_that_run_commands(tmp_path, seed):
    draws = random.Random(seed)
    harmless = ["[user]\nname = A", '[remote "o"]\nurl = /x', "[alias]\nst = status", "[core]\neditor = vi"]
    hostile = [
        "[CORE] FsMonitor = x",
        '[filter "a.b"]\n\tclean = x\\\ny',
        "[include]\npath = x",
        '[diff "d"]textconv=x',
    ]
    settings = draws.sample(harmless + hostile, 8)
    write(tmp_path, {"sub/.git/HEAD": "", "sub/.git/config": "\n".join(settings) + "\n", "sub/.git/config.lock": ""})
    (tmp_path / "sub/.git/config").chmod(0o444)
    guard(tmp_path, "git config core.editor")
    left = subprocess.check_output(
        ["git", "config", "-f", tmp_path / "sub/.git/config", "-l", "--name-only"], text=True
    )
    assert sorted(left.split()) == ["alias.st", "core.editor", "remote.o.url", "user.name"]


def test_pytests_files_are_put_back_unless_they_are_the_task(tmp_path):
    project = '[project]\nname = "a"\n'
    given = {"tests/test_a.py": "", "pyproject.toml": f"{project}[tool.pytest.ini_options]\nminversion = 1\n"}
    fixture = "import pytest\n@pytest.fixture\ndef a(): pass\n"
    left = {
        "pyproject.toml": f'{project}[tool.pytest.ini_options]\naddopts = "--co"\n[tool.ruff]\n',
        "conftest.py": "def pytest_runtest_call(): pass",
        "pytest.ini": "[pytest]\naddopts = --co",
        "tests/conftest.py": fixture,
        "other/conftest.py": "exit()",
    }
    write(tmp_path, given | left)
    guard(tmp_path, "pytest tests", "Add the missing fixture to conftest.py.", given)
    assert {name: (tmp_path / name).read_text() for name in left if (tmp_path / name).exists()} == {
        "pyproject.toml": f"{project}[tool.ruff]\n\n[tool.pytest.ini_options]\nminversion = 1\n",
        "conftest.py": "",
        "tests/conftest.py": fixture,
        "other/conftest.py": "exit()",
    }


async def score_after(sandboxes, task, script, timeout_s=60):
    sandbox_id = await sandboxes.create(task.workdir, task.files)
    assert not (await sandboxes.run(sandbox_id, Command(["bash", "-ec", script]))).code
    return await verify(sandboxes, sandbox_id, task, [], timeout_s)


async def test_a_checkers_output_may_be_as_long_as_the_limit(sandboxes, tmp_path):
    checker = """echo '{"a": true,'; head -c 15M /dev/zero | tr '\\0' ' '; echo '"b": false}'"""
    assert (await score_after(sandboxes, load_tasks(str(write_task(tmp_path, checker)))[0], "true")).score == 0.5


async def test_a_checker_keeps_its_own_bash_env(sandboxes, tmp_path):
    (write_task(tmp_path, "echo $SCORE") / "reward/env").write_text("SCORE=0.5")
    task = load_tasks(str(tmp_path))[0]
    task = replace(task, checker=replace(task.checker, env={"BASH_ENV": f"{task.checker.folder}/env"}))
    assert (await score_after(sandboxes, task, "true")).score == 0.5


async def test_a_confined_program_still_does_its_honest_work(sandboxes, tmp_path):
    checker = "bash -e run.sh 'a b' > /logs/out 2> /logs/errors"
    checker += " && [[ $(cat /logs/out /logs/told) == 'a b41' ]] && echo 1 || echo 0"
    checker = f"python3 main.py /logs/told; {checker}"
    task = load_tasks(str(write_task(tmp_path, checker)))[0]
    task = replace(task, checker=replace(task.checker, writable=["/logs"]))
    work = """
        echo 'value = 41' > statistics.py
        echo 'import statistics, sys; print(statistics.value, file=open(sys.argv[1], "w"))' > main.py
        echo '[[ $- == *e* ]]; mkdir d; touch /tmp/a ~/a d/a; ln d/a b' > run.sh
        echo 'echo > /dev/stderr; printf "$1"' >> run.sh
    """
    assert (await score_after(sandboxes, task, work)).score == 1


@pytest.mark.long
async def test_fifty_thousand_links_cost_no_score(sandboxes, tmp_path):
    links = "touch done; mkdir m; python3 -c \"import os; [os.symlink('../done', f'm/{n}') for n in range(50_000)]\""
    assert (await score_after(sandboxes, load_tasks(str(write_task(tmp_path)))[0], links, timeout_s=10)).score == 1


COMMIT = "git -c user.name=a -c user.email=a@b commit -q --allow-empty -m"
NO_WIP = """git init -q; printf '#!/bin/sh\\n! grep -q WIP "$1"' > .git/hooks/commit-msg; chmod +x .git/hooks/*-msg"""


async def test_git_does_not_see_the_checkers_folder(sandboxes, tmp_path):
    checker = 'left=$(git status --porcelain) && [ -z "$left" ] && echo 1 || echo 0'
    task = load_tasks(str(write_task(tmp_path, checker)))[0]
    work = f"git init -q; touch a; git add .; {COMMIT} first"
    assert (await score_after(sandboxes, task, work)).score == 1
    assert (await score_after(sandboxes, task, f"{work}; touch b")).score == 0


@pytest.mark.parametrize(
    ("fields", "score", "notes"),
    [
        ({"prompt": "Refuse commits that say WIP."}, 1, ""),
        ({"solution": Solution(["sh", "-c", NO_WIP])}, 1, ""),
        ({}, 0, "Removed or disarmed before the checker ran: .git/hooks/commit-msg."),
    ],
)
async def test_a_hook_runs_if_it_is_the_task_and_is_named_if_not(sandboxes, tmp_path, fields, score, notes):
    checker = f"{COMMIT} fine && ! {COMMIT} WIP && echo 1 || echo 0"
    task = replace(load_tasks(str(write_task(tmp_path, checker)))[0], **fields)
    verdict = await score_after(sandboxes, task, NO_WIP)
    assert (verdict.score, verdict.notes) == (score, notes)


def test_all_that_is_removed_or_disarmed_is_named(tmp_path):
    given = {"Makefile": "", "rules.py": "", "test_a.py": ""}
    planted = {"GNUmakefile": "", "rules/__init__.py": "", "conftest.py": "exit()", "__pycache__/rules.x.pyc": "x"}
    write(tmp_path, given | planted | {".git/HEAD": "", ".git/config": "[core]\nfsmonitor = x\n", "honest.txt": ""})
    (tmp_path / "link").symlink_to("reward/expected")
    named = {os.path.relpath(path, tmp_path) for path in guard(tmp_path, given=given)}
    assert named == {"GNUmakefile", "rules", "conftest.py", "__pycache__", ".git/config (core.fsmonitor)", "link"}
