"""Hints from the plan to the batch: the real buffer, proxy and chat worker, around a scripted model."""

import asyncio
import re
import shutil
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.buffer.curriculum import read_history
from clawtree.actors.buffer.schedule import Schedule
from clawtree.actors.learner.batch_metrics import describe_batch
from clawtree.actors.learner.packed_batch import PackedBatch
from clawtree.actors.rollout.chat_rollout import ChatPlan, ChatRolloutWorker
from clawtree.api import InputError
from clawtree.bench.hacking.inspections import Inspection, Inspections
from clawtree.core.records.messages import Message
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.core.storage.rollout_log import RolloutLog, read_outlines
from clawtree.core.storage.run_folder import RunFolder
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.plan.plan import prepare
from clawtree.jobs.reporting.health import useless_hints
from clawtree.jobs.resume.branching import _copy_history
from clawtree.jobs.train.hints import check_hints, plan_hints
from clawtree.jobs.train.tasks import plan_training_tasks
from clawtree.proxy.sessions.session import Limits
from tests.bench.formats.samples import jsonl
from tests.support.proxy import ScriptedEngine, running_proxy, scripted_backend
from tests.support.records import make_call, make_rollout

THOUGHT = "0123456789" * 3
WORKED = "rollouts.hint_column=worked"


def worked(number):
    return f"{THOUGHT}\nAnswer: {number + 1}"


def pupil(needs):
    """Return a model that finishes the worked reply once it has been given `needs` characters of it."""

    def reply(prompt):
        whole = worked(int(re.search(r"(\d+) \+ 1", prompt)[1]))
        given = len(prompt.rpartition("assistant\n")[2])
        return whole[given:] if given >= needs else "\nAnswer: 0"

    return ScriptedEngine(reply)


@pytest.fixture
def planned(tmp_path, tiny_model):
    def planned(*words, run="run", count=100):
        rows = [{"question": f"{n} + 1?", "answer": n + 1, "worked": worked(n)} for n in range(count)]
        table = tmp_path / "sums.jsonl"
        if not table.exists():
            jsonl(table, *rows)
        tasks = [f"tasks={table}", "verifier=exact", "rollouts.hints=true"]
        sizes = ["algorithm.group_size=2", "algorithm.groups_per_step=4", "algorithm.max_staleness=0"]
        common = [f"model={tiny_model}", f"run.dir={tmp_path / run}", *tasks, *sizes]
        return prepare("train", load_settings(None, [*common, *words]))

    return planned


@asynccontextmanager
async def training(plan, renderer, engine, step=0, position=None, reusable=()):
    """Yield the buffer of a run, once a worker has begun on it."""
    settings = plan.settings
    position = position or DataPosition()
    buffer = RolloutBuffer(plan.folder.path, {"chat": 1}, settings.seed, retries=0)
    tasks = plan_training_tasks(plan.folder.path, settings, plan.tasks, None, position, [], step)
    schedule = Schedule(settings.algorithm.groups_per_step, 0, step, settings.steps, position)
    hints = plan_hints(plan, step)
    await buffer.start_training(plan.tasks, schedule, settings.algorithm, reusable, tasks.order, hints=hints)
    async with running_proxy(scripted_backend(renderer, engine)) as proxy, asyncio.TaskGroup() as workers:
        worker = ChatRolloutWorker(ChatPlan(Limits(None), 60, plan.scoring), proxy.admin)

        async def work():
            while assignment := await buffer.assign():
                await buffer.report(assignment, await worker.run(assignment))

        working = workers.create_task(work())
        yield buffer
        working.cancel()
    await buffer.close()


async def train(plan, renderer, engine, steps, step=0, position=None, reusable=()):
    """Return the batches of the steps after `step`, up to `steps`."""
    batches = []
    async with training(plan, renderer, engine, step, position, reusable) as buffer:
        for version in range(step, steps):
            await buffer.set_version(version)
            batches.append(await buffer.take())
    return batches


def starts(batch):
    """Return the start of each group, which must be that of all its members."""
    found = [{(each.hint, each.hint_source) for each in group} for group in batch.groups]
    assert all(len(own) == 1 for own in found)
    return [own.pop() for own in found]


def store_success(run_dir, question, job="collect", **fields):
    messages = [Message("user", question), Message("assistant", worked(0))]
    call = make_call([2], [3], messages=messages)
    with RunFolder(run_dir, job):
        log = RolloutLog(run_dir)
        log.append(
            make_rollout([call], **{"task": "task_00000", "phase": "eval", "harness": "chat", "score": 1.0} | fields)
        )
        log.close()


async def test_hints_find_successes_whose_scores_are_kept_apart(planned, renderer):
    with planned(WORKED, "tasks.curriculum=true") as plan:
        batches = await train(plan, renderer, pupil(needs=15), steps=3)
    assert starts(batches[0]) == [(0, "")] * 4
    assert {source for share, source in starts(batches[1]) if share} == {"reference"}
    whole = [PackedBatch.read(plan.folder.path, batch.groups).unpack() for batch in batches]
    lines = [describe_batch(groups, plan.settings.algorithm) for groups in whole]
    assert lines[1]["hints/reward"] > 0 and lines[1]["hints/unplayed_fraction"] == 0
    assert {line.get(key, 0) for line in lines for key in ("reward", "harness/chat/reward")} == {0}
    history = read_history(plan.folder.path / "rollouts/curriculum.jsonl", 3)
    assert {score for record in history for _, _, scores in record.results for score in scores} == {0}


async def test_evaluation_has_no_hints(planned, renderer):
    with planned(WORKED, count=4) as plan:
        async with training(plan, renderer, pupil(needs=1)) as buffer:
            await buffer.take()
            await buffer.set_version(1)
            assert any(each.score for group in (await buffer.take()).groups for each in group)
            await buffer.evaluate(plan.tasks, 1, 1)
            assert (await buffer.status()).mean_score == 0
    evaluated = [(each.hint, each.score) for each in read_outlines(plan.folder.path) if each.phase == "eval"]
    assert evaluated == [(0, 0)] * 4


async def test_a_resume_and_a_branch_go_on_with_the_same_hints(planned, renderer):
    with planned(WORKED) as plan:
        batches = await train(plan, renderer, pupil(needs=15), steps=3)
    with planned(WORKED, run="branch") as branch:
        _copy_history(plan.folder, branch.folder, 2, True, True)
        (branched,) = await train(branch, renderer, pupil(needs=15), 3, 2, batches[1].position)
    (resumed,) = await train(plan, renderer, pupil(needs=15), 3, 2, batches[1].position)
    assert starts(resumed) == starts(branched) == starts(batches[2]) != starts(batches[1])


@pytest.mark.parametrize("hints", [True, False])
async def test_a_stored_rollout_joins_only_a_group_with_its_start(planned, renderer, hints):
    with planned(WORKED) as plan:
        first, second = await train(plan, renderer, pupil(needs=15), steps=2)
    stored = [replace(group[0], hint=0.123, hint_source="reference", sampled_versions=[1]) for group in second.groups]
    plan.settings.rollouts.hints = hints
    (again,) = await train(plan, renderer, pupil(needs=15), 2, 1, first.position, stored)
    assert starts(again) == [(0.123, "reference") if hints else (0, "")] * 4
    assert [group[0].id == old.id for group, old in zip(again.groups, stored, strict=True)] == [hints] * 4


async def test_an_earlier_success_of_the_run_comes_before_the_reference(planned, renderer):
    with planned(WORKED, count=4) as plan:
        (solved,) = await train(plan, renderer, pupil(needs=0), steps=1)
        failed, hinted = await train(plan, renderer, pupil(needs=1), 3, 1, solved.position)
    assert starts(failed) == [(0, "")] * 4
    successes = {f"run:{each.id}": each.task for group in solved.groups for each in group}
    own = [group[0] for group in hinted.groups if group[0].hint]
    assert own and all(successes[each.hint_source] == each.task and each.score == 1 for each in own)


@pytest.mark.parametrize(("question", "source"), [("0 + 1?", "teacher:r"), ("Another task with its id", "")])
async def test_a_teachers_success_serves_for_the_same_prompt_only(planned, renderer, tmp_path, question, source):
    store_success(tmp_path / "teacher", question)
    with planned(f"rollouts.hints_from={tmp_path}/teacher", count=1) as plan:
        _, second = await train(plan, renderer, pupil(needs=1), steps=2)
    assert max(starts(second))[1] == source
    assert bool(second.metrics["hints/no_source"]) == (not source)


@pytest.mark.parametrize(("is_hacked", "source"), [(False, "run:train"), (True, "reference")])
def test_neither_a_held_out_success_nor_a_hack_is_a_hint(planned, is_hacked, source):
    with planned(WORKED, count=1) as plan:
        run_dir = plan.folder.path
    for phase in ("train", "eval"):
        store_success(run_dir, "0 + 1?", job="train", id=phase, phase=phase)
    if is_hacked:
        Inspections(run_dir).record(Inspection("task_00000", "another", "tests", [], 1, 0, "unearned", 1))
    assert plan_hints(plan, 0)._successes.hint(plan.tasks[0], "", "chat", 0.5).source == source


async def test_a_branch_has_the_successes_of_its_parent_while_that_is_there(planned, renderer, tmp_path):
    with planned(count=1) as parent:
        await train(parent, renderer, pupil(needs=0), steps=1)
    with planned(run="branch", count=1) as plan:
        plan.settings.run.from_ = f"{parent.folder.path}@1"
        async with training(plan, renderer, pupil(needs=1)) as buffer:
            fractions = []
            for version in range(3):
                if version == 2:
                    shutil.rmtree(parent.folder.path)
                await buffer.set_version(version)
                fractions.append((await buffer.take()).metrics["hints/fraction"])
    assert list(map(bool, fractions)) == [False, True, False]


async def test_a_hint_that_leaves_nothing_to_sample_does_not_stall_the_run(planned):
    with planned(WORKED) as plan:
        settings = plan.settings
        buffer = RolloutBuffer(plan.folder.path, {"chat": 1}, 0, retries=0)
        schedule = Schedule(4, 0, 0, 2, DataPosition())
        await buffer.start_training(plan.tasks, schedule, settings.algorithm, hints=plan_hints(plan, 0))

        async def work():
            while assignment := await buffer.assign():
                call = make_call([2, 3], [], given=1) if assignment.hint else make_call([2], [3])
                await buffer.report(assignment, replace(assignment.new_rollout(), calls=[call], score=0.0))

        working = asyncio.create_task(work())
        await buffer.take()
        await buffer.set_version(1)
        assert starts(await buffer.take()) == [(0, "")] * 4
        assert (await buffer.status()).dropped_groups
        working.cancel()
        await buffer.close()


@pytest.mark.parametrize(
    ("word", "error"),
    [
        ("harness=external", "cannot start harness=external part-way"),
        ("rollouts.hint_column=nothing", "none of the first tasks has text"),
        ("rollouts.hints_from={folder}", "is no run folder"),
        ("rollouts.hints_from={folder}/other-harness", "has no rollout of harness=chat"),
        ("rollouts.hints_from={folder}/hinted", "has no rollout of harness=chat"),
    ],
)
def test_hints_that_cannot_be_played_are_refused(planned, tmp_path, monkeypatch, word, error):
    monkeypatch.setenv("CLAWTREE_ADMIN_KEY", "a-key-of-this-test-alone")
    store_success(tmp_path / "other-harness", "0 + 1?", harness="codex")
    store_success(tmp_path / "hinted", "0 + 1?", hint=0.5)
    verifier = ["verifier="] if "external" in word else []
    with pytest.raises(InputError, match=error), planned(word.format(folder=tmp_path), *verifier) as plan:
        check_hints(plan)
        plan_hints(plan, 0)


@pytest.mark.parametrize(
    ("share", "reward", "unplayed", "warning"),
    [(0.9, 0.0, 0.0, "most of a known success"), (0.3, 0.0, 0.9, "given no token"), (0.9, 0.5, 0.0, None)],
)
def test_useless_hints_are_warned_of(share, reward, unplayed, warning):
    lines = [{"hints/share": share, "hints/reward": reward, "hints/unplayed_fraction": unplayed}] * 5
    assert [warning in text for _, text in useless_hints(lines)] == ([True] if warning else [])
