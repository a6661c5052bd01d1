from types import SimpleNamespace

import pytest

from clawtree.actors.sandbox.images import backoff
from clawtree.actors.sandbox.images.backoff import REFUSED, STEP_FAILED, THROTTLED, UNREACHABLE, Backoff, FetchFailed
from clawtree.core.errors import Fault


@pytest.fixture
def times_tried(monkeypatch):
    """Return when a fetch that always fails is tried, as some rollouts fault on it one after another."""
    now = [0.0]

    async def sleep(seconds):
        now[0] += seconds

    monkeypatch.setattr(backoff, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(backoff, "asyncio", SimpleNamespace(sleep=sleep))

    async def times_tried(cause, rollouts, is_awaited=True):
        times = []

        async def attempt():
            times.append(now[0])
            raise FetchFailed("the cause", cause)

        pauses = Backoff()
        for _ in range(rollouts):
            with pytest.raises(Fault, match="the cause"):
                await pauses.run("image", attempt, lambda: is_awaited)
        return times

    return times_tried


@pytest.mark.parametrize(
    ("cause", "rollouts", "times"),
    [
        (THROTTLED, 1, [0, 2, 8, 26, 80, 242, 542, 842]),
        (UNREACHABLE, 3, [0, 2, 8, 26, 80]),
        (STEP_FAILED, 6, [0, 2, 8, 26, 80, 140]),
        (REFUSED, 3, [0]),
    ],
)
async def test_the_pause_grows_and_rollouts_wait_it_out_if_that_may_help(times_tried, cause, rollouts, times):
    assert await times_tried(cause, rollouts) == times


async def test_a_fetch_that_nobody_waits_for_is_tried_once(times_tried):
    assert await times_tried(THROTTLED, 1, is_awaited=False) == [0]
