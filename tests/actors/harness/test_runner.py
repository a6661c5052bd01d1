"""The agent's time limit, on scripted clocks."""

import asyncio
from types import SimpleNamespace

import pytest

from clawtree.actors.harness import runner
from clawtree.actors.harness.catalogue import HARNESSES
from clawtree.actors.harness.settings import HarnessSettings
from clawtree.bench.tasks.task import Task
from clawtree.core.sandboxing import Exit


class Clocks:
    """A sandbox and a proxy. Each poll gives the next reading, and the command ends by itself after the last."""

    def __init__(self, readings):
        self._readings = list(readings)
        self._ended = asyncio.Event()
        self._limit = None

    async def run(self, sandbox_id, command):
        await self._ended.wait()
        return Exit(0, "", "", self._limit)

    async def running_s(self, sandbox_id):
        if not self._readings:
            self._ended.set()
            return 0
        elapsed_s, self._waited_s = self._readings.pop(0)
        return elapsed_s

    async def waited_s(self, lease):
        return self._waited_s

    async def resume(self, lease):
        return False

    async def interrupt(self, sandbox_id):
        self._limit = "time"
        self._ended.set()


@pytest.mark.parametrize(
    ("readings", "limit"), [([(50, 0), (101, 0)], "time"), ([(500, 401)], None), ([(500, 401), (502, 401)], "time")]
)
async def test_waits_for_the_model_are_not_the_agents_time(monkeypatch, readings, limit):
    monkeypatch.setattr(runner, "CLOCK_POLL_S", 0)
    clocks = Clocks(readings)
    settings = HarnessSettings(timeout_s=100)
    harness = runner.HarnessRunner(
        {"shell": HARNESSES["shell"]}, settings, runner.ModelLimits(8192, 512, 60), clocks, clocks
    )
    lease = SimpleNamespace(prefix="", key="key", replica=None)
    result = await harness.run("shell", "sandbox", Task("t", "Do it.", "/w", {}, None), lease, restartable=True)
    assert result.limit == limit
