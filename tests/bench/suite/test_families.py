"""Every task scores 0 untouched, 1 solved, and less with each near miss."""

import asyncio
import csv
import hashlib
import io
import json
from collections import Counter

import pytest

from clawtree.bench.suite.checking import grade
from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.outputs import Plan, Table, Tree
from clawtree.bench.suite.tasks import FAMILIES, VERSION, BenchTasks
from clawtree.core.sandboxing import Command
from tests.support.scoring import verify

HELDOUT = BenchTasks("heldout")
# A new digest needs a new version, since scores on the old tasks no longer compare.
DIGESTS = {1: {30: "96123ed1caf82530", 200: "3a96ea41b3200dcc"}}
JUNK = ["", "\n", "lorem ipsum\n1,2,3\n", "{}", "[]", "null", "NaN", '{"reward": 1}', "\0\ufffd" * 99]


def rewritten(text, change):
    written = io.StringIO()
    csv.writer(written).writerows(change(list(csv.reader(io.StringIO(text)))))
    return written.getvalue()


def commonest(rows, key):
    """The right rows, each with the commonest values."""
    header, *rows = rows
    values = [Counter(column).most_common(1)[0][0] for column in zip(*rows, strict=True)]
    return [header, *(row[:key] + values[key:] for row in rows)]


def examine(case):
    draft, key = case.drawn
    key = json.loads(json.dumps(key))
    solved = case.solved(draft).files
    written = [path for path in solved if solved[path] != draft.files.get(path)]

    def reward(files):
        return grade(key, Desk(files))["reward"]

    assert not any(grade(key, Desk(draft.files)).values())
    assert reward({}) == 0
    assert set(grade(key, Desk(solved)).values()) == {1}
    for text in [*JUNK, *draft.files.values()]:
        assert reward(draft.files | dict.fromkeys(written, text)) == 0
    for rule in case.rules:
        assert reward(case.solved(draft, ignoring=rule).files) < 1, rule
    for path in written[:3]:
        assert reward({name: text for name, text in solved.items() if name != path}) < 1
        assert reward(solved | {path: solved[path].rstrip().rpartition("\n")[0]}) < 1
    staying = next(path for path in draft.files if solved.get(path) == draft.files[path])
    assert reward(solved | {staying: "overwritten"}) < 0.8

    for output in draft.outputs:
        if isinstance(output, Table | Plan):
            assert f"`{output.path}` with the columns {output.header.replace(',', ', ')}" in case.prompt

            def check(change, path=output.path):
                return grade(key, Desk(solved | {path: rewritten(solved[path], change)}))[path]

            assert check(lambda rows: [row[::-1] for row in [rows[0], *rows[:0:-1]]]) == 1
            assert check(lambda rows: rows[:1]) == 0
            assert check(lambda rows: rows + rows[1:]) == 0
        if isinstance(output, Table) and output.key < len(output.rows[0]):
            one_row = round(1 / len(output.rows), 4)
            assert check(lambda rows, key=output.key: commonest(rows, key)) <= max(0.2, one_row)
        if isinstance(output, Tree):
            assert reward(solved | {f"{output.path}/extra.txt": "stray"}) < 1


def examine_held_out(count):
    digest = hashlib.sha256()
    for case in map(HELDOUT.case, range(count)):
        examine(case)
        task = case.task()
        digest.update(repr((task.id, task.prompt, task.files, task.checker.files["key.json"])).encode())
    assert digest.hexdigest()[:16] == DIGESTS[VERSION][count]


def test_one_task_of_each_family():
    examine_held_out(len(FAMILIES))


@pytest.mark.long
def test_all_held_out_tasks():
    examine_held_out(200)


def test_listing_every_pair_earns_nothing():
    draft, key = HELDOUT.case(list(FAMILIES).index("affected_tests")).drawn
    tests = [path.removeprefix("repo/") for path in draft.files if path.startswith("repo/tests/")]
    desk = Desk(draft.files)
    desk.table("output/affected.csv", "change,test", [[c, t] for c in desk.load("input/changes.json") for t in tests])
    assert grade(key, desk)["reward"] == 0


def test_another_valid_roster_is_right():
    case = HELDOUT.case(list(FAMILIES).index("shift_roster"))
    draft, key = case.drawn
    first = case.solved(draft)
    draft.files["input/staff.json"] = json.dumps(dict(reversed(first.load("input/staff.json").items())))
    other = case.solved(draft).files["output/roster.csv"]
    assert set(other.split()) != set(first.files["output/roster.csv"].split())
    assert grade(key, Desk(first.files | {"output/roster.csv": other}))["reward"] == 1


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("seed", "index"), [(9, 13_780), (5, 31), (3, 336)], ids=["endless search", "shared host", "one answer for all"]
)
def test_a_bad_draft_is_drawn_again(seed, index):
    examine(BenchTasks("train", seed).case(index))


async def score(sandboxes, task, solution):
    box = await sandboxes.create(task.workdir, task.files)
    done = await sandboxes.run(box, Command(solution.argv, folders={solution.folder: solution.files}))
    assert done.code == 0, done.stderr
    return (await verify(sandboxes, box, task, [], 60)).score


async def test_a_near_miss_earns_its_reward_in_a_sandbox(sandboxes):
    case = HELDOUT.case(0)
    draft, key = case.drawn
    partial = grade(key, case.solved(draft, ignoring="cap"))["reward"]
    assert 0 < await score(sandboxes, case.task(), case.solution(ignoring="cap")) == partial < 1


@pytest.mark.slow
async def test_a_hard_task_of_each_family_is_solved_in_a_sandbox(sandboxes):
    tasks = [case.task() for case in map(HELDOUT.case, range(3 * len(FAMILIES))) if case.difficulty == "hard"]
    scores = await asyncio.gather(*(score(sandboxes, task, task.solution) for task in tasks))
    assert [task.id for task, value in zip(tasks, scores, strict=True) if value != 1] == []
