"""Clients that bring their own tasks, in whatever order."""

import asyncio
import itertools
import math
import random

import pytest

from clawtree.actors.rollout.external import named_groups
from clawtree.api import read_rollouts
from clawtree.core.errors import ClawtreeError
from clawtree.core.storage.rollout_log import read_outlines
from clawtree.proxy.outside.client import TrainerError
from tests.support.external import attempt, running_trainer, work

NEVER = {"stall_s": math.inf, "absence_s": math.inf}
AT_ONCE = {"stall_s": 0, "absence_s": math.inf}


def in_runs_of(length):
    return (f"task{number // length}" for number in itertools.count())


def shapes(groups):
    return [[rollout.task for rollout in group] for group in groups]


async def test_rollouts_of_one_task_form_a_group_also_when_clients_interleave(tmp_path, renderer):
    algorithm = {"group_size": 3, "groups_per_step": 2}
    async with running_trainer(tmp_path, renderer, named=NEVER, algorithm=algorithm) as trainer:
        working = [work(trainer.client(), [name] * 3) for name in "abcd"]
        groups, *_ = await asyncio.gather(trainer.train(2), *working)
        assert await trainer.buffer.take_warnings() == []
    assert sorted(shapes(groups)) == [[name] * 3 for name in "abcd"]


async def test_a_group_that_never_fills_trains_as_it_is(tmp_path, renderer):
    async with running_trainer(tmp_path, renderer, named=AT_ONCE, algorithm={"group_size": 8}) as trainer:
        groups, _ = await asyncio.gather(trainer.train(2), work(trainer.client(), in_runs_of(3)))
        (warning,) = await trainer.buffer.take_warnings()
    assert shapes(groups) == [["task0"] * 3, ["task1"] * 3]
    assert "3 of algorithm.group_size=8" in warning


async def test_a_run_ends_though_its_last_group_is_short_and_the_clients_have_gone(tmp_path, renderer):
    named = NEVER | {"absence_s": 0}
    async with running_trainer(tmp_path, renderer, named=named, algorithm={"group_size": 4}) as trainer:
        await trainer.start(1)
        await work(trainer.client(), "aaa")
        assert shapes((await trainer.step()).groups) == [["a"] * 3]


async def test_one_rollout_of_each_task_in_turn_still_forms_groups(tmp_path, renderer):
    async with running_trainer(tmp_path, renderer, named=AT_ONCE, algorithm={"group_size": 4}) as trainer:
        groups, _ = await asyncio.gather(trainer.train(2), work(trainer.client(), itertools.cycle("abc")))
    assert shapes(groups) == [["a", "a"], ["b", "b"]]


async def test_tasks_that_never_come_again_stop_the_run_with_the_fix(tmp_path, renderer, monkeypatch):
    monkeypatch.setattr(named_groups, "MAX_WAITING_NAMES", 3)
    async with running_trainer(tmp_path, renderer, named=AT_ONCE) as trainer:
        working = asyncio.create_task(work(trainer.client(), in_runs_of(1)))
        with pytest.raises(ClawtreeError, match="under one `task`, or use algorithm=ppo"):
            await trainer.train(1)
        working.cancel()


@pytest.mark.parametrize("seed", range(3))
async def test_clients_in_any_order_never_block_the_run_and_nothing_trains_twice(tmp_path, renderer, seed):
    draws = random.Random(seed)
    algorithm = {"group_size": 3, "groups_per_step": 2, "max_staleness": seed}
    async with running_trainer(tmp_path, renderer, named=AT_ONCE, algorithm=algorithm) as trainer:
        client = trainer.client()
        working = [work(client, iter(lambda: draws.choice("abcdefg"), None)) for _ in range(4)]
        groups, *acknowledged = await asyncio.gather(trainer.train(3), *working)
    trained = [rollout.id for group in groups for rollout in group]
    stored = {rollout.id: rollout.task for rollout in read_rollouts(tmp_path)}
    assert len(trained) == len(set(trained))
    assert set(trained) <= set(itertools.chain(*acknowledged)) == set(stored)
    assert all(len(group) >= 2 and {stored[each.id] for each in group} == {group[0].task} for group in groups)


async def test_a_resumed_group_has_its_name_and_its_rollouts_again(tmp_path, renderer):
    options = {"named": NEVER, "algorithm": {"max_staleness": 1}}
    async with running_trainer(tmp_path, renderer, **options) as trainer:
        await trainer.start(3)
        *_, kept = await work(trainer.client(), "aab")
        position = (await trainer.step()).position
    reusable = [rollout for rollout in read_outlines(tmp_path) if rollout.group in position.untrained]
    async with running_trainer(tmp_path, renderer, **options) as trainer:
        await trainer.start(3, 1, position, reusable)
        with pytest.raises(TrainerError, match="name the `task`"):
            await attempt(trainer.client())
        *_, added = await work(trainer.client(), "ccb")
        (group,) = (await trainer.step()).groups
    assert [(rollout.id, rollout.task) for rollout in group] == [(kept, "b"), (added, "b")]
