import random

import pytest

from clawtree.actors.buffer.schedule import Schedule
from clawtree.core.storage.checkpoints import DataPosition


def admit_all(schedule):
    return list(iter(schedule.admit, None))


@pytest.mark.parametrize("seed", range(100))
def test_in_any_order_of_events_the_bound_holds_and_each_group_trains_once(seed):
    draws = random.Random(seed)
    size, staleness, steps = draws.randint(1, 4), draws.randint(0, 3), 8
    schedule = Schedule(size, staleness, 0, steps, DataPosition())
    admitted_at, running, trained, dropped, step = {}, [], [], [], 0
    for _ in range(20_000):
        event = draws.random()
        if event < 0.4 and (group := schedule.admit()) is not None:
            earlier = admitted_at.get(group, schedule.version - draws.choice([0, 0, 0, 1, 4]))
            admitted_at[group] = earlier if schedule.backdate(group, earlier) else schedule.version
            running.append(group)
        elif event < 0.6 and running:
            group = running.pop(draws.choice([-1, -1, 0]))
            if draws.random() < 0.1:
                schedule.drop(group)
                dropped.append(group)
            else:
                schedule.finish(group)
        elif event < 0.7:
            schedule.version = step
        elif event > 0.995:  # The run is killed and resumed.
            schedule, running = Schedule(size, staleness, step, steps, schedule.position), []
        elif schedule.version == step and (batch := schedule.take()):
            assert len(batch) == size and all(step - admitted_at[group] <= staleness for group in batch)
            trained += batch
            step += 1
        if step == steps:
            break
    assert step == steps
    assert sorted(trained + dropped) == list(range(schedule.position.admitted))


def test_a_slow_group_is_passed_until_it_is_due_and_then_waited_for():
    schedule = Schedule(2, 1, 0, 10, DataPosition())
    assert admit_all(schedule) == [0, 1, 2, 3]
    for group in (1, 2, 3):
        schedule.finish(group)
    assert schedule.take() == [1, 2]
    schedule.version = 1
    for group in admit_all(schedule):
        schedule.finish(group)
    assert schedule.take() is None
    schedule.finish(0)
    assert schedule.take() == [0, 3]
