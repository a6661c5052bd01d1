import random
import shutil

import pytest

from clawtree.actors.buffer.task_draws import TaskDraws
from clawtree.actors.buffer.task_order import TaskList, TaskOrder, task_index
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.errors import InputError
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.train.tasks import plan_training_tasks
from tests.support.records import make_rollout
from tests.support.rollouts import write_task


def start(tmp_path, reusable=(), words=()):
    tasks = load_tasks(str(tmp_path / "tasks"))
    settings = load_settings(None, [f"tasks={tmp_path}/tasks", *words])
    return tasks, plan_training_tasks(tmp_path / "run", settings, tasks, None, DataPosition(), reusable)


def names(tasks, order, groups):
    return [index if index is None else tasks.about(index).id for index in map(order.index, groups)]


def test_changed_tasks_are_reported_and_the_others_keep_their_order_and_rollouts(tmp_path, caplog):
    for name in "abcdef":
        write_task(tmp_path / "tasks" / name)
    tasks, first = start(tmp_path)
    order = names(tasks, first.order, range(6))
    assert order == ["abcdef"[task_index(group, 6, 0)] for group in range(6)]
    draws = TaskDraws(tmp_path / "run", first.screening)
    assert all(draws.admit(tasks[first.order.index(group)]) for group in range(3))
    reusable = [make_rollout(id=f"r{group}", task=order[group], group=group) for group in range(3)]
    assert start(tmp_path, reusable)[1].reusable == reusable and not caplog.text

    kept, edited, removed, *later = order
    write_task(tmp_path / "tasks/0-new")
    (tmp_path / "tasks" / edited / "reward/reward.sh").write_text("echo 0")
    shutil.rmtree(tmp_path / "tasks" / removed)
    for _ in range(2):
        tasks, resumed = start(tmp_path, reusable)
        assert resumed.reusable == reusable[:1]
        assert names(tasks, resumed.order, range(3)) == [kept, edited, None]
        rest = names(tasks, resumed.order, range(3, 7))
        assert "0-new" in rest and [name for name in rest if name != "0-new"] == later
    for verb, name in {"added": "0-new", "edited": edited, "removed": removed}.items():
        assert caplog.text.count(f"1 training tasks were {verb} since the last start ({name})") == 1
    assert "2 finished rollouts are not trained on" in caplog.text


def test_after_any_changes_earlier_groups_keep_their_tasks_and_epochs_hold_each_task_once():
    draws = random.Random(0)
    for seed in range(100):
        lists = [TaskList(list("abcde"))]
        group = 0
        for _ in range(3):
            group += draws.randrange(12)
            old = TaskOrder(len(lists[-1].ids), seed, lists)
            old_ids = lists[-1].ids
            ids = sorted(draws.sample("abcdefgh", draws.randint(1, 8)))
            lists = [*lists, old.revised(ids, group)]
            new = TaskOrder(len(ids), seed, lists)
            for earlier in range(group):
                if (index := old.index(earlier)) is not None and old_ids[index] in ids:
                    assert ids[new.index(earlier)] == old_ids[index]
            rest = lists[-1].rest_of_epoch
            assert len(set(rest)) == len(rest) and set(ids) - set(old_ids) <= set(rest) <= set(ids)
            epoch = range(group + len(rest), group + len(rest) + len(ids))
            assert sorted(map(new.index, epoch)) == list(range(len(ids)))


@pytest.mark.parametrize(
    ("source", "words", "probes"),
    [
        ("shell:train", [], False),
        ("shell:train", ["verifier={folder}/mine.py:f"], True),
        ("{folder}/task", [], True),
        ("{folder}/task", ["rollouts.probe_tasks=false"], False),
    ],
)
def test_all_but_shipped_tasks_under_their_own_checkers_are_probed(tmp_path, source, words, probes):
    write_task(tmp_path / "task")
    (tmp_path / "mine.py").write_text("def f(attempt): return 1")
    settings = load_settings(None, [word.format(folder=tmp_path) for word in (f"tasks={source}", *words)])
    tasks = load_tasks(settings.tasks.source)
    assert plan_training_tasks(tmp_path / "run", settings, tasks, None, DataPosition(), []).screening.probes == probes


def test_a_torn_line_is_passed_over_and_a_later_format_is_refused(tmp_path, caplog):
    write_task(tmp_path / "tasks/a")
    path = tmp_path / "run/rollouts/task_lists.jsonl"
    path.parent.mkdir(parents=True)
    path.write_text('{"version": 1, "ids": ["b"], "first_group": 0, "rest_of_epoch": []}\n{"version": 1, "id')
    start(tmp_path)
    start(tmp_path)
    assert caplog.text.count("were added") == 1
    path.write_text('{"version": 2}\n')
    with pytest.raises(InputError, match="upgrade Clawtree"):
        start(tmp_path)
