import dataclasses

import pytest

from clawtree.bench.gui_tasks.online.task_set import Entry, OnlineTasks
from clawtree.bench.tasks.selection import Selection
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.devices import DeviceTask
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.rollout_kinds.device import BackEnd, find_back_ends


@pytest.fixture
def on_a_cluster():
    """Nothing connects to its address."""
    return load_settings(None, ["ray.address=auto", "devices.browser=/no/chromium", "harness.max_turns=20"])


def test_a_head_needs_nothing_of_webarena_and_the_longest_task_is_named(on_a_cluster, monkeypatch, caplog):
    monkeypatch.delenv("GITLAB", raising=False)
    entries = [Entry(f"t{steps}", "", "", DeviceTask("webarena", max_steps=steps), "") for steps in (5, 90, None, 30)]
    assert find_back_ends(on_a_cluster, [OnlineTasks("webarena", entries)]) == [BackEnd("webarena", None)]
    assert caplog.messages == ["t90 allows 90 steps, and harness.max_turns=20 ends it sooner"]


def test_a_seeded_sets_limit_is_found_from_a_task_of_each_family(on_a_cluster, caplog):
    tasks, made = load_tasks("apps:train"), []
    counted = dataclasses.replace(tasks, make=lambda *draw: made.append(draw) or tasks.make(*draw))
    find_back_ends(on_a_cluster, [Selection(counted, range(len(tasks)))])
    longest = max(tasks[index].device.max_steps for index in range(5 * len(tasks.families)))
    assert f"allows {longest} steps" in caplog.text and len(made) <= len(tasks.families) + 1
