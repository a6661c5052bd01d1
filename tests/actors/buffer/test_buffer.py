import asyncio
import errno
from dataclasses import replace

import pytest

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.buffer.schedule import Schedule
from clawtree.actors.buffer.task_order import task_index
from clawtree.api import ClawtreeError, read_rollouts
from clawtree.bench.tasks.shell_families import ShellTasks
from clawtree.core.errors import Fault
from clawtree.core.records.outline import outline_of
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.core.storage.rollout_log import RolloutLog
from clawtree.trainer.settings import AlgorithmSettings
from tests.support.evaluations import working_buffer
from tests.support.records import make_call, make_rollout

TASKS = ShellTasks("train", limit=4)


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
        evaluation = await buffer.evaluate(TASKS, 2, 0)
    assert list(evaluation["h"].values()) == [[0.25] * 2] * 2 + [[], [0.25] * 2]
    assert await buffer.last_faults() == {("h", TASKS[2].id): "engine: "}
    for score in (1.0, 0.5):
        async with working_buffer(tmp_path, lambda a, score=score: score) as buffer:
            evaluation = await buffer.evaluate(TASKS, 2, 0)
            assert [scores[0] for scores in evaluation["h"].values()] == [0.25, 0.25, 1, 0.25]
            assert (await buffer.status()).scored == 8


async def test_more_attempts_add_to_those_on_disk_with_seeds_of_their_own(tmp_path):
    seeds = []
    for attempts, score in ((1, 0.0), (3, 1.0)):
        async with working_buffer(tmp_path, lambda a, score=score: seeds.append(a.seed) or score) as buffer:
            evaluation = await buffer.evaluate(TASKS, attempts, 0)
    assert list(evaluation["h"].values()) == [[0, 1, 1]] * 4 and len(set(seeds)) == len(seeds) == 12


async def test_an_evaluation_with_many_broken_tasks_can_be_resumed(tmp_path):
    for _ in range(2):
        async with working_buffer(tmp_path, lambda a: None if a.group else 1.0) as buffer:
            assert sum(map(len, (await buffer.evaluate(ShellTasks("heldout", limit=40), 1, 0))["h"].values())) == 1


async def test_tasks_that_an_evaluation_lost_do_not_stop_the_training_after_it(tmp_path):
    def score_of(a):
        return None if (a.group > 0 if a.phase == "eval" else (a.group, a.member) == (0, 0)) else 1.0

    async with working_buffer(tmp_path, score_of) as buffer:
        await buffer.evaluate(ShellTasks("heldout", limit=20), 1, 0)
        assert [len(group) for group in (await first_batch(buffer)).groups] == [2, 3]


async def test_a_group_has_one_harness_drawn_by_weight_and_evaluation_has_all(tmp_path):
    async with working_buffer(tmp_path, lambda a: float(a.harness == "a"), {"a": 3, "b": 1}) as buffer:
        harnesses = [{rollout.harness for rollout in group} for group in (await first_batch(buffer, 100)).groups]
        scores = await buffer.evaluate(TASKS, 1, 0)
    assert 60 < harnesses.count({"a"}) == 100 - harnesses.count({"b"}) < 90
    assert {name: list(own.values()) for name, own in scores.items()} == {"a": [[1]] * 4, "b": [[0]] * 4}


async def test_a_rollout_with_nothing_to_train_is_scored_but_not_in_the_baseline(tmp_path):
    async with working_buffer(tmp_path, lambda a: 1.0, label_of=lambda a: "main" if a.member else "side") as buffer:
        batch, status = await first_batch(buffer), await buffer.status()
    assert [[rollout.member for rollout in group] for group in batch.groups] == [[1, 2], [1, 2]]
    assert (status.scored, status.left_out) == (6, 2)


async def test_what_a_lost_worker_held_faults_once_and_goes_to_another(tmp_path):
    buffer = RolloutBuffer(tmp_path, {"h": 1}, seed=0, retries=1, retry_wait_s=0)
    scores = asyncio.create_task(buffer.evaluate(ShellTasks("train", limit=1), 1, 0))
    first = await buffer.assign("lost")
    waiting = asyncio.create_task(buffer.assign("lost"))
    await buffer.mark_dead("lost", "killed")
    with pytest.raises(Fault):
        await waiting
    second = await buffer.assign("new")
    for assignment, score in ((first, 0.0), (second, 1.0)):
        await buffer.report(assignment, replace(assignment.new_rollout(), score=score))
    assert await scores == {"h": {first.task.id: [1.0]}} and (await buffer.status()).in_flight == 0
    await buffer.close()
    assert [(rollout.fault, rollout.score) for rollout in read_rollouts(tmp_path)] == [("worker", None), (None, 1)]


async def test_finished_rollouts_take_their_places_while_their_groups_can_be_met(tmp_path):
    def finished(group, member, version, **fields):
        place = {"group": group, "member": member, "task": TASKS[task_index(group, 4, 0)].id} | fields
        return outline_of(make_rollout([make_call([1], [2], version)], id="kept", score=1.0, **place))

    reusable = [finished(0, 0, 5), finished(0, 1, 5, task="another"), finished(1, 0, 4), finished(1, 1, 5)]
    reusable += [finished(2, 0, 4), finished(2, 1, 5), finished(2, 2, 5)]
    async with working_buffer(tmp_path, lambda a: 0.0) as buffer:
        schedule = Schedule(1, 1, 5, 9, DataPosition(2, [0, 1]))
        await buffer.start_training(TASKS, schedule, AlgorithmSettings(group_size=2), reusable)
        batches = []
        for version in (6, 7, 8):
            (group,) = (await buffer.take()).groups
            batches.append((group[0].group, [rollout.id == "kept" for rollout in group]))
            await buffer.set_version(version)
        assert (await buffer.status()).reused == 3
    assert batches == [(1, [True, True]), (0, [True, False]), (2, [False, False])]


async def test_a_high_fault_rate_stops_the_run_though_every_group_gets_through(tmp_path):
    async with working_buffer(tmp_path, lambda a: 1.0 if a.retry else None, max_fault_rate=0.3) as buffer:
        with pytest.raises(ClawtreeError, match=r"stays above rollouts\.max_fault_rate=0\.3.* at engine"):
            await first_batch(buffer, groups=100)


async def test_a_rollout_that_cannot_be_stored_stops_the_run(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(RolloutLog, "append_outline", fail)
    async with working_buffer(tmp_path, lambda a: 1.0) as buffer:
        with pytest.raises(ClawtreeError, match=r"the buffer failed .*Input/output error"):
            await first_batch(buffer)
