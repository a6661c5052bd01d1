import asyncio

from clawtree.actors.harness.catalogue import HARNESSES
from clawtree.actors.harness.needs import Resources
from clawtree.actors.rollout.admission import Admission, ResourceBudget, mean_counted_need, stated_need
from clawtree.actors.rollout.settings import RolloutSettings
from clawtree.bench.tasks.sources import load_tasks
from clawtree.bench.tasks.task import Checker, Separate, Task
from clawtree.core.sandboxing import Environment
from tests.bench.formats.samples import harbor

MIXED = {"light": Resources(100, 0.1), "heavy": Resources(1000, 0.1)}


def admitted(harness, slots=100, budget=(3000, 100), spare_mb=10_000):
    admission = Admission(ResourceBudget(slots, Resources(*budget), MIXED), lambda: spare_mb)
    count = 0
    while admission.has_room():
        admission.take(harness)
        count += 1
    return count


def test_rollouts_are_admitted_by_slots_memory_and_cores():
    assert [admitted("heavy"), admitted("light"), admitted("light", slots=5)] == [3, 21, 5]
    assert admitted("light", budget=(3000, 0.7)) == 7


def test_a_node_that_is_short_still_runs_one():
    assert admitted("heavy", budget=(10, 0.01)) == admitted("light", spare_mb=900) == 1


async def test_a_rollouts_end_makes_room():
    admission = Admission(ResourceBudget(1, Resources(3000, 1), MIXED))
    admission.take("heavy")
    waiting = asyncio.create_task(admission.wait_for_room())
    assert not (await asyncio.wait([waiting], timeout=0.05))[0]
    admission.release("heavy")
    await waiting


def test_each_shipped_harness_has_its_need_and_the_user_may_replace_it():
    assert all(harness.NEEDS.memory_mb > 0 and harness.NEEDS.cpus > 0 for harness in HARNESSES.values())
    assert HARNESSES["openclaw"].NEEDS.with_overrides(None, 2) == Resources(1344, 2)


def test_what_a_task_states_counts_with_its_services_and_its_checker():
    own = Environment(memory_mb=1000, cpus=1, services={"db": Environment(memory_mb=200, cpus=0.5)})
    checker = Checker([], "/tests", {}, separate=Separate("/app", Environment(memory_mb=100, cpus=1)))
    stated = stated_need(Task("t", "Do.", "/app", {}, checker, environment=own))
    assert stated == Resources(1300, 1.5)

    admission = Admission(ResourceBudget(100, Resources(3000, 100), {"light": MIXED["light"]}), lambda: 10_000)
    for _ in range(2):
        assert admission.has_room(stated)
        admission.take("light", stated)
    assert admission.has_room() and not admission.has_room(stated)
    admission.release("light", stated)
    assert admission.has_room(stated)


def test_nodes_are_planned_for_the_mean_of_what_tasks_state(tmp_path):
    for name, memory_mb in {"a": 1000, "b": 3000}.items():
        harbor(tmp_path / name, "true", f"[environment]\nmemory_mb = {memory_mb}\ncpus = 2")
    tasks = load_tasks(str(tmp_path))
    assert mean_counted_need(tasks, RolloutSettings()) == Resources(2000, 2)
    assert mean_counted_need(tasks, RolloutSettings(cpus=0.5)) == Resources(2000, 0)


async def test_a_wait_that_is_cancelled_just_as_room_is_made_ends_cancelled():
    admission = Admission(ResourceBudget(1, Resources(1, 1), {"h": Resources(1, 1)}))
    admission.take("h")
    waiting = asyncio.create_task(admission.wait_for_room())
    for _ in range(2):
        await asyncio.sleep(0)
    admission.release("h")
    waiting.cancel()
    await asyncio.wait([waiting])
    assert waiting.cancelled()
