"""A busy node changes no outcome, and a sandbox that is never polled is still stopped."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
from clawtree.actors.sandbox.limits import alarms, clock
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.sandboxing import Command


@asynccontextmanager
async def one_sandbox(**settings):
    sandboxes = Bubblewrap(SandboxSettings(**settings))
    try:
        yield sandboxes, await sandboxes.create("/workspace", {})
    finally:
        await sandboxes.close()


async def test_a_queued_command_has_used_no_time_and_can_be_stopped_unstarted():
    async with one_sandbox() as (sandboxes, sandbox_id):
        sandboxes._starts = asyncio.Semaphore(0)
        running = asyncio.create_task(sandboxes.run(sandbox_id, Command(["touch", "started"])))
        await asyncio.sleep(0.05)
        assert await sandboxes.running_s(sandbox_id) == 0
        await sandboxes.interrupt(sandbox_id)
        sandboxes._starts.release()
        assert (await running).limit == "time"
        assert await sandboxes.collect(sandbox_id, 1000) == ({}, [])
        assert (await sandboxes.run(sandbox_id, Command(["true"]))).code == 0


@pytest.mark.parametrize(("waited_s", "cpu_s", "charged_s"), [(0, 1, 10), (7, 1, 3), (9, 6, 6), (9, 40, 10)])
def test_waits_for_a_core_are_left_out_unless_the_command_crowds_itself(
    tmp_path, monkeypatch, waited_s, cpu_s, charged_s
):
    (tmp_path / "task/2").mkdir(parents=True)
    (tmp_path / "stat").write_text(f"2 (a) b) R {'0 ' * 10}{cpu_s * 100} 0 0 0 20")
    (tmp_path / "task/2/schedstat").write_text(f"5 {waited_s * 10**9} 1")
    monkeypatch.setattr(clock.time, "monotonic", iter([100, 110]).__next__)
    assert clock.CommandClock().read([tmp_path, tmp_path / "ended"]) == charged_s


@pytest.mark.parametrize(
    ("script", "limit"),
    [
        ("sleep 0.3; for i in $(seq 200); do sleep 600 & done", "processes"),
        ("sleep 0.3; python3 -c 'import time; held = b\"x\" * (700 << 20); time.sleep(600)'", "memory"),
    ],
)
@pytest.mark.timeout(120)
async def test_an_alarm_stops_a_sandbox_between_polls(monkeypatch, script, limit):
    monkeypatch.setattr(alarms.CgroupAlarms, "poll_every_s", 3600)
    async with one_sandbox(memory_mb=64, processes=16) as (sandboxes, sandbox_id):
        stubborn = f"/usr/bin/python3 -c 'import time; time.sleep(600)' & ({script}); wait"
        assert (await sandboxes.run(sandbox_id, Command(["sh", "-c", stubborn]))).limit == limit


async def test_the_watchdog_polls_less_often_at_many_but_at_all_when_the_node_fills(monkeypatch):
    use = {"memory_kb": 0, "threads": 100}
    monkeypatch.setattr(alarms, "_node_use", use.copy)
    monkeypatch.setattr(alarms, "WATCHDOG_POLLS_PER_S", 1)
    watchdog, one, other = alarms.WatchdogAlarms(), asyncio.Event(), asyncio.Event()
    with watchdog.listening(one, None), watchdog.listening(other, None):
        assert watchdog.poll_every_s == 2
        use["memory_kb"] += 1 << 20
        await asyncio.wait_for(asyncio.gather(one.wait(), other.wait()), 60)
