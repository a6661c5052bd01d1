import pytest

from clawtree.core import sandboxing
from clawtree.core.sandboxing import HealthCheck


@pytest.mark.parametrize(("ready_at_s", "passes"), [(21, True), (40, False)])
async def test_a_health_check_waits_for_slow_tries_as_docker_does(monkeypatch, ready_at_s, passes):
    """Docker would wait 10 s, and then for 3 tries of 4 s each."""

    class Clock:
        now = 0

        @classmethod
        def monotonic(cls):
            return cls.now

    async def succeeds():
        Clock.now += 4
        return Clock.now >= ready_at_s

    monkeypatch.setattr(sandboxing, "time", Clock)
    assert await HealthCheck(["ready"], interval_s=0, retries=3, start_period_s=10).passes(succeeds) is passes
