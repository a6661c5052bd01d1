import asyncio
import random
from collections import defaultdict, deque
from dataclasses import replace

import pytest

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.buffer.placement import LONGEST_WAIT_S, Placement
from clawtree.actors.buffer.schedule import Schedule
from clawtree.actors.buffer.task_order import task_index
from clawtree.bench.tasks.shell_families import ShellTasks
from clawtree.core.sandboxing import Environment
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.trainer.settings import AlgorithmSettings

NODES = "abcd"
GROUPS = 40
TASK = ShellTasks("train", limit=1)[0]


class ImageTasks(list):
    """Tasks whose images are named by their index."""

    def __init__(self, count):
        super().__init__(replace(TASK, id=str(n), environment=Environment(image=str(n))) for n in range(count))
        self.needs = {"image": "0"}


@pytest.fixture
async def buffer(tmp_path):
    buffer = RolloutBuffer(tmp_path, {"h": 1}, seed=0, retries=0)
    yield buffer
    await buffer.close()


async def start_training(buffer):
    schedule = Schedule(GROUPS, 0, 0, 1, DataPosition())
    await buffer.start_training(ImageTasks(100), schedule, AlgorithmSettings(group_size=8))


@pytest.mark.parametrize("phase", ["train", "eval"])
async def test_an_image_is_fetched_ahead_by_the_one_node_that_runs_it_and_no_node_is_idle(buffer, phase):
    evaluation = None
    if phase == "train":
        await start_training(buffer)
    else:
        evaluation = asyncio.create_task(buffer.evaluate(ImageTasks(GROUPS), attempts=8, version=0))
        await asyncio.sleep(0)
    for node in NODES:
        await buffer.to_fetch(node, 0)
    fetched = defaultdict(set)
    ran = defaultdict(set)
    turns = random.Random(0)
    for _ in range(GROUPS * 2):
        for node in turns.sample(NODES, len(NODES)):
            for environment in await buffer.to_fetch(node, 2):
                fetched[environment.image].add(node)
            ran[(await asyncio.wait_for(buffer.assign(node, node), 30)).task.id].add(node)
    assert len(ran) == GROUPS and all(len(fetched[image]) == 1 for image in ran)
    assert sum(len(nodes - fetched[image]) for image, nodes in ran.items()) <= 4  # Unplaced, it is 120.
    if evaluation:
        evaluation.cancel()


async def test_one_node_fetches_and_runs_in_the_tasks_own_order(buffer):
    await start_training(buffer)
    order = [str(task_index(group, 100, seed=0)) for group in range(4)]
    assert [environment.image for environment in await buffer.to_fetch("a", 3)] == order[:3]
    assert [(await buffer.assign("a", "a")).task.id for _ in range(8)] == [order[0]] * 8
    assert [environment.image for environment in await buffer.to_fetch("a", 3)] == order[3:]


def test_a_rollout_is_not_kept_for_a_node_that_stays_busy():
    now = [0]
    placement = Placement(lambda: now[0])
    tasks = ImageTasks(2)
    queue = deque(
        Assignment(tasks[group], "h", "train", group, member, 0, 0) for group in (0, 1) for member in range(3)
    )
    assert [placement.take(queue, node, lambda: False).group for node in "abb"] == [0, 1, 1]
    now[0] += LONGEST_WAIT_S + 1
    placement.to_fetch("a", 0, lambda count: [])
    assert placement.take(queue, "b", lambda: False).group == 0
