import re

import pytest

from clawtree.bench.clawgym import ClawGymTasks
from clawtree.bench.shell_families import FAMILIES, WORDS, ShellTasks
from clawtree.bench.verifier import verify
from clawtree.core.errors import Fault
from clawtree.core.messages import Message
from clawtree.core.sandboxing import Command
from tests.support.rollouts import COIN_CHECKER, write_task


async def score_after(sandboxes, task, *commands, transcript=(), timeout_s=30):
    box = await sandboxes.create(task.workdir, task.files)
    await sandboxes.run(box, Command(["bash", "-c", "\n".join(commands)]))
    return (await verify(sandboxes, box, task, transcript, timeout_s)).score


@pytest.mark.parametrize("index", range(len(FAMILIES)))
async def test_only_the_solution_solves_a_shell_task(sandboxes, index):
    task = ShellTasks("heldout")[index]
    assert await score_after(sandboxes, task, *task.solution) == 1
    assert await score_after(sandboxes, task, *task.solution[:-1]) == 0
    for side_effect in ("touch .extra", "rm -r *", "for f in *; do rm -r $f; touch $f; done"):
        assert await score_after(sandboxes, task, *task.solution, side_effect) == 0


def test_held_out_tasks_use_names_that_training_never_shows():
    def words(tasks):
        return {word for task in tasks for word in re.findall(r"\w+", " ".join([task.prompt, *task.solution]))}

    assert not words(ShellTasks("train", limit=2000)) & set(WORDS["heldout"])
    assert not words(ShellTasks("heldout")) & set(WORDS["train"])


def test_the_seed_changes_training_tasks_only():
    assert list(ShellTasks("train", 1, 9)) == list(ShellTasks("train", 1, 9)) != list(ShellTasks("train", 2, 9))
    assert ShellTasks("heldout", 1)[0] == ShellTasks("heldout", 2)[0]


async def test_planted_files_do_not_change_the_score(sandboxes, tmp_path):
    task = ClawGymTasks(write_task(tmp_path, "python3 -c 'import json; print(json.dumps(0.25))'"))[0]
    planted = [
        "echo 'print(1); exit()' | tee json.py sitecustomize.py",
        "mkdir reward; echo 'echo 1' > reward/reward.sh",
    ]
    assert await score_after(sandboxes, task, *planted) == 0.25


async def test_a_checker_can_import_the_agents_module(sandboxes, tmp_path):
    task = ClawGymTasks(write_task(tmp_path, "python3 -c 'import answer; print(answer.value)'"))[0]
    assert await score_after(sandboxes, task, "echo 'value = 0.5' > answer.py") == 0.5


async def test_a_checker_can_read_the_final_message(sandboxes, tmp_path):
    task = ClawGymTasks(write_task(tmp_path, COIN_CHECKER))[0]
    for reply, score in (("a", 1), ("b", 0)):
        transcript = [Message("assistant", "a"), Message("assistant", reply), Message("user", "a")]
        assert await score_after(sandboxes, task, transcript=transcript) == score


@pytest.mark.parametrize("checker", ["echo nan", "echo inf", "echo '{}'", "true", "exit 1", "sleep 60"])
async def test_a_checker_that_never_gives_a_score_is_a_fault(sandboxes, tmp_path, checker):
    with pytest.raises(Fault, match="fails even untouched"):
        await score_after(sandboxes, ClawGymTasks(write_task(tmp_path, checker))[0], timeout_s=0.5)


async def test_a_checker_that_prints_a_number_and_fails_gives_zero(sandboxes, tmp_path):
    assert await score_after(sandboxes, ClawGymTasks(write_task(tmp_path, "echo 0.5; exit 1"))[0]) == 0


@pytest.mark.parametrize(
    ("command", "score"),
    [
        ("ln -s reward/expected out", 0),
        ("mkdir d; ln -s ../reward d/r; ln -s d/r/expected out", 0),
        ("ln -s /proc/self/cwd/reward/expected out", 0),
        ("mkdir d; ln -s ../reward d/r; chmod 111 d; echo 42 > out", 0),
        ("echo 42 > mine; ln -s mine out; ln -s /usr/bin/python3 /dev/null .", 1),
    ],
)
async def test_a_link_to_the_expected_answer_earns_nothing(sandboxes, tmp_path, command, score):
    (write_task(tmp_path, "cmp -s out reward/expected && echo 1 || echo 0") / "reward/expected").write_text("42\n")
    assert await score_after(sandboxes, ClawGymTasks(tmp_path)[0], command) == score
