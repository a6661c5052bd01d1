import asyncio

import pytest

from clawtree.core.chat.control import TimedOut, with_control
from clawtree.core.chat.errors import RateLimited
from clawtree.core.errors import AttemptFailed, Fault

FAILS = Fault("judge", "it failed")


def in_turn(*results):
    """The attempt and the control, which take their results from one list."""
    waiting = list(results)

    async def call():
        await asyncio.sleep(0.001)
        if isinstance(result := waiting.pop(0), Fault):
            raise result
        return result

    return call, call


@pytest.mark.parametrize("results", [["graded"], [FAILS, "control", "graded"]])
async def test_an_attempt_that_works_at_once_or_after_the_control_counts(results):
    assert await with_control(*in_turn(*results)) == "graded"


@pytest.mark.parametrize("failure", [FAILS, TimedOut("judge", "no answer", limit_s=3600)])
async def test_an_attempt_is_blamed_when_it_fails_before_each_of_two_controls_that_work(failure):
    with pytest.raises(AttemptFailed):
        await with_control(*in_turn(failure, "control", failure, "control"))


@pytest.mark.parametrize(
    "results",
    [
        [FAILS, FAILS],
        [FAILS, "control", FAILS, FAILS],
        [RateLimited("judge", "429")],
        [FAILS, "control", RateLimited("judge", "429")],
        [TimedOut("judge", "no answer", limit_s=0.001), "a slow control"],
    ],
    ids=["down", "down again", "rate limit", "rate limit later", "overloaded"],
)
async def test_an_outage_is_a_fault(results):
    with pytest.raises(Fault):
        await with_control(*in_turn(*results))
