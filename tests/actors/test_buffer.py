import asyncio
from contextlib import asynccontextmanager

import pytest

from clawtree.actors.buffer import RolloutBuffer
from clawtree.actors.schedule import Schedule
from clawtree.api import ClawtreeError, read_rollouts
from clawtree.bench.shell_families import ShellTasks
from clawtree.core.checkpoints import DataPosition
from clawtree.jobs.books import mean_scores
from clawtree.trainer.settings import AlgorithmSettings
from tests.support.records import make_call, make_rollout

TASKS = ShellTasks("train", limit=4)


@asynccontextmanager
async def working_buffer(folder, score_of, harnesses=None, label_of=lambda a: "main"):
    """`score_of` gives an assignment's score, or None for a fault."""
    buffer = RolloutBuffer(folder, harnesses or {"h": 1}, seed=0, retries=1, retry_wait_s=0)

    async def work():
        while True:
            a = await buffer.assign()
            score = score_of(a)
            place = {"task": a.task.id, "phase": a.phase, "group": a.group, "member": a.member, "version": a.version}
            await buffer.report(
                a,
                make_rollout(
                    [make_call([1], [2], label=label_of(a))],
                    harness=a.harness,
                    score=score,
                    fault="engine" if score is None else None,
                    **place,
                ),
            )

    worker = asyncio.create_task(work())
    try:
        async with asyncio.timeout(60):
            yield buffer
    finally:
        worker.cancel()
        await asyncio.gather(worker, return_exceptions=True)
        await buffer.close()


async def first_batch(buffer, groups=2, **algorithm):
    settings = AlgorithmSettings(group_size=3, **algorithm)
    await buffer.start_training(TASKS, Schedule(groups, 0, 0, 5, DataPosition()), settings)
    return await buffer.take()


async def test_faults_are_tried_again_counted_and_kept_out_of_groups(tmp_path):
    def score_of(a):
        always = (a.group, a.member) == (0, 1)
        return None if always or (a.group, a.member, a.retry) == (1, 0, 0) else 1.0

    async with working_buffer(tmp_path, score_of) as buffer:
        batch = await first_batch(buffer)
        status = await buffer.status()
    assert [[rollout.member for rollout in group] for group in batch.groups] == [[0, 2], [0, 1, 2]]
    assert (status.scored, status.score_sum, status.faults, status.in_flight) == (5, 5, {"engine": 3}, 0)
    assert len(list(read_rollouts(tmp_path))) == 8


async def test_a_group_with_no_baseline_is_replaced(tmp_path):
    async with working_buffer(tmp_path, lambda a: None if a.group == 0 and a.member else 1.0) as buffer:
        batch = await first_batch(buffer)
        assert (await buffer.status()).dropped_groups == 1
    assert [group[0].group for group in batch.groups] == [1, 2] and batch.position == DataPosition(3, [])


async def test_ppo_goes_on_with_one_rollout(tmp_path):
    async with working_buffer(tmp_path, lambda a: None if a.member else 1.0) as buffer:
        assert [len(group) for group in (await first_batch(buffer, name="ppo")).groups] == [1, 1]


async def test_groups_with_equal_scores_are_replaced_up_to_a_limit_per_step(tmp_path):
    async with working_buffer(tmp_path, lambda a: float(a.group in (1, 3) and a.member)) as buffer:
        first = await first_batch(buffer, replace_flat=3)
        await buffer.set_version(1)
        second = await buffer.take()
        assert (await buffer.status()).flat_groups == 5
    assert [group[0].group for group in first.groups + second.groups] == [1, 3, 7, 8]


async def test_each_task_is_used_once_before_any_is_used_again(tmp_path):
    async with working_buffer(tmp_path, lambda a: 0.0) as buffer:
        tasks = [group[0].task for group in (await first_batch(buffer, groups=8)).groups]
    assert len(set(tasks[:4])) == len(set(tasks[4:])) == 4 and tasks[:4] != tasks[4:]


async def test_nothing_but_faults_stops_the_run(tmp_path):
    async with working_buffer(tmp_path, lambda a: None) as buffer:
        with pytest.raises(ClawtreeError, match="in a row faulted; engine"):
            await first_batch(buffer)


async def test_a_resumed_evaluation_runs_only_what_was_not_scored(tmp_path):
    async with working_buffer(tmp_path, lambda a: None if a.group == 2 else 0.25) as buffer:
        assert list((await buffer.evaluate(TASKS, 2, 0))["h"].values()) == [[0.25] * 2] * 2 + [[], [0.25] * 2]
    for score in (1.0, 0.5):
        async with working_buffer(tmp_path, lambda a, score=score: score) as buffer:
            assert [scores[0] for scores in (await buffer.evaluate(TASKS, 2, 0))["h"].values()] == [0.25, 0.25, 1, 0.25]
            assert (await buffer.status()).scored == 8


async def test_an_evaluation_with_many_broken_tasks_can_be_resumed(tmp_path):
    for _ in range(2):
        async with working_buffer(tmp_path, lambda a: None if a.group else 1.0) as buffer:
            assert sum(map(len, (await buffer.evaluate(ShellTasks("heldout", limit=40), 1, 0))["h"].values())) == 1


async def test_a_version_that_is_trained_anew_is_scored_anew(tmp_path):
    for score in (0.1, 0.9):
        async with working_buffer(tmp_path, lambda a, score=score: score) as buffer:
            await first_batch(buffer)
            assert list((await buffer.evaluate(TASKS, 1, 1))["h"].values()) == [[score]] * 4


async def test_a_group_has_one_harness_drawn_by_weight_and_evaluation_has_all(tmp_path):
    async with working_buffer(tmp_path, lambda a: float(a.harness == "a"), {"a": 3, "b": 1}) as buffer:
        harnesses = [{rollout.harness for rollout in group} for group in (await first_batch(buffer, 100)).groups]
        means = mean_scores(await buffer.evaluate(TASKS, 1, 0), await buffer.status())
    assert 60 < harnesses.count({"a"}) == 100 - harnesses.count({"b"}) < 90
    assert (means.overall, means.by_harness, set(means.by_task.values())) == (0.5, {"a": 1, "b": 0}, {0.5})


async def test_a_rollout_with_nothing_to_train_is_scored_but_not_in_the_baseline(tmp_path):
    async with working_buffer(tmp_path, lambda a: 1.0, label_of=lambda a: "main" if a.member else "side") as buffer:
        batch, status = await first_batch(buffer), await buffer.status()
    assert [[rollout.member for rollout in group] for group in batch.groups] == [[1, 2], [1, 2]]
    assert (status.scored, status.left_out) == (6, 2)
