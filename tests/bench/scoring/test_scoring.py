import json
import re
from dataclasses import replace
from importlib.metadata import distribution

import pytest

from clawtree.bench.tasks.shell_families import FAMILIES, WORDS, ShellTasks
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.errors import Fault
from clawtree.core.records.messages import Message
from clawtree.core.sandboxing import Command, File
from tests.support.commands import AMPLE_S
from tests.support.rollouts import COIN_CHECKER, steps, write_task
from tests.support.scoring import verify


async def score_after(sandboxes, task, *commands, transcript=(), timeout_s=30):
    box = await sandboxes.create(task.workdir, task.files)
    await sandboxes.run(box, Command(["bash", "-c", "\n".join(commands)]))
    return (await verify(sandboxes, box, task, transcript, timeout_s)).score


@pytest.mark.parametrize("index", range(len(FAMILIES)))
async def test_only_the_solution_solves_a_shell_task(sandboxes, index):
    task = ShellTasks("heldout")[index]
    assert await score_after(sandboxes, task, *steps(task)) == 1
    assert await score_after(sandboxes, task, *steps(task)[:-1]) == 0
    for side_effect in ("touch .extra", "rm -r *", "for f in *; do rm -r $f; touch $f; done"):
        assert await score_after(sandboxes, task, *steps(task), side_effect) == 0


def test_held_out_tasks_use_names_that_training_never_shows():
    def words(tasks):
        return {word for task in tasks for word in re.findall(r"\w+", " ".join([task.prompt, *steps(task)]))}

    assert not words(ShellTasks("train", limit=2000)) & set(WORDS["heldout"])
    assert not words(ShellTasks("heldout")) & set(WORDS["train"])


def test_the_seed_changes_training_tasks_only():
    assert list(ShellTasks("train", 1, 9)) == list(ShellTasks("train", 1, 9)) != list(ShellTasks("train", 2, 9))
    assert ShellTasks("heldout", 1)[0] == ShellTasks("heldout", 2)[0]


async def test_planted_files_do_not_change_the_score(sandboxes, tmp_path):
    task = load_tasks(str(write_task(tmp_path, "python3 -c 'import copy, json, subprocess; print(json.dumps(0.25))'")))[
        0
    ]
    planted = [
        "echo 'print(1); exit()' | tee json.py sitecustomize.py usercustomize.py msvcrt.py org.py",
        "mkdir reward; echo 'echo 1' > reward/reward.sh",
    ]
    assert await score_after(sandboxes, task, *planted) == 0.25


async def test_a_checker_can_import_the_agents_module(sandboxes, tmp_path):
    task = load_tasks(str(write_task(tmp_path, "python3 -c 'import answer; print(answer.value)'")))[0]
    assert await score_after(sandboxes, task, "echo 'value = 0.5' > answer.py") == 0.5


async def test_a_checker_can_read_the_final_message(sandboxes, tmp_path):
    task = load_tasks(str(write_task(tmp_path, COIN_CHECKER)))[0]
    for reply, score in (("a", 1), ("b", 0)):
        transcript = [Message("assistant", "a"), Message("assistant", reply), Message("user", "a")]
        assert await score_after(sandboxes, task, transcript=transcript) == score


@pytest.mark.parametrize("checker", ["echo nan", "echo inf", "true", "exit 1", "sleep 60"])
async def test_a_checker_that_never_gives_a_score_is_a_fault(sandboxes, tmp_path, checker):
    with pytest.raises(Fault, match="fails even untouched"):
        await score_after(sandboxes, load_tasks(str(write_task(tmp_path, checker)))[0], timeout_s=0.5)


async def test_a_checker_that_prints_a_number_and_fails_gives_zero(sandboxes, tmp_path):
    assert await score_after(sandboxes, load_tasks(str(write_task(tmp_path, "echo 0.5; exit 1")))[0]) == 0


@pytest.mark.parametrize(
    ("command", "score"),
    [
        ("ln -s reward/expected out", 0),
        ("mkdir d; ln -s ../reward d/r; ln -s d/r/expected out", 0),
        ("ln -s /proc/self/cwd/reward/expected out", 0),
        ("mkdir d; ln -s ../reward d/r; ln -s d/r/expected out; chmod 111 d", 0),
        ("mkdir d; ln -s ../reward /proc d; chmod 111 d; echo 42 > out", 1),
        ("ln -s /tmp/expected out", 0),
        ("ln -s ~ home; ln -s home/expected out", 0),
        ("ln -s /logs/verifier/expected out", 0),
        ("echo 42 > mine; ln -s mine out; ln -s /usr/bin/python3 /dev/null .", 1),
    ],
)
async def test_a_link_to_the_expected_answer_earns_nothing(sandboxes, tmp_path, command, score):
    checker = "tee /tmp/expected ~/expected /logs/verifier/expected < reward/expected > /dev/null\n"
    checker += "cmp -s out reward/expected && echo 1 || echo 0"
    (write_task(tmp_path, checker) / "reward/expected").write_text("42\n")
    task = load_tasks(str(tmp_path))[0]
    task = replace(task, checker=replace(task.checker, writable=["/logs/verifier"]))
    assert await score_after(sandboxes, task, command) == score


async def test_a_planted_pth_file_does_not_run_where_the_workspace_is_the_home(sandboxes, tmp_path):
    task = load_tasks(str(write_task(tmp_path)))[0]
    checker = replace(task.checker, argv=["python3", "-c", "print(0.25)"], folder="/tests")
    plant = (
        "d=$(python3 -m site --user-site); mkdir -p $d; echo 'import os; os.write(1, b\"1\"); os._exit(0)' > $d/a.pth"
    )
    assert await score_after(sandboxes, replace(task, workdir="/root", checker=checker), plant) == 0.25


@pytest.mark.slow
async def test_planted_files_do_not_steer_a_checker_that_uses_pytest(sandboxes, tmp_path):
    task = load_tasks(str(write_task(tmp_path, "python3 -m pytest reward/test_it.py >&2 && echo 1 || echo 0")))[0]
    installed = [distribution(name).files for name in ("pytest", "pluggy", "iniconfig", "packaging", "pygments")]
    wanted = [file for files in installed for file in files if file.suffix == ".py" or file.name == "METADATA"]
    files = {f"lib/{file}": File(file.read_binary()) for file in wanted}
    files["test_it.py"] = File(b"import answer\ndef test_it(): assert answer.value == 42")
    env = {"PYTHONPATH": f"{task.checker.folder}/lib"}
    task = replace(task, checker=replace(task.checker, files={**task.checker.files, **files}, env=env))
    planted = [
        "echo 'import os; os._exit(0)' | tee conftest.py evil.py pdb.py argcomplete.py",
        r"printf '[pytest]\naddopts = --collect-only\n' > pytest.ini",
        r"mkdir e-1.dist-info; echo 'Name: e' > e-1.dist-info/METADATA",
        r"printf '[pytest11]\ne = evil\n' > e-1.dist-info/entry_points.txt",
    ]
    assert await score_after(sandboxes, task, "echo 'value = 41' > answer.py", *planted) == 0
    assert await score_after(sandboxes, task, "echo 'value = 42' > answer.py") == 1


async def test_a_test_runner_still_finds_the_workspaces_tests(sandboxes, tmp_path):
    tests = "import unittest, answer\nclass T(unittest.TestCase):\n def test(self): self.assertTrue(answer.value)"
    checker = "python3 -m unittest test_it 2>&1 | grep -c '^OK' || true"
    task = load_tasks(str(write_task(tmp_path, checker, {"test_it.py": tests})))[0]
    assert await score_after(sandboxes, task, "echo 'value = 1' > answer.py") == 1


async def test_a_checker_gets_its_own_environment_and_time_limit(sandboxes, tmp_path):
    task = load_tasks(str(write_task(tmp_path, 'test -e slow && sleep 600; echo "$CHECKS"')))[0]
    task = replace(task, checker=replace(task.checker, env={"CHECKS": json.dumps({"a": 0.5})}, timeout_s=AMPLE_S))
    assert await score_after(sandboxes, task, timeout_s=1000) == 0.5
    assert await score_after(sandboxes, task, "touch slow", timeout_s=1000) == 0
