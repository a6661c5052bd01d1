import asyncio
import itertools
import time
from email.utils import formatdate

import pytest

from clawtree.core.chat import client as chat_client
from clawtree.core.chat.errors import Refused
from clawtree.core.chat.rate_limiter import RateLimiter
from clawtree.core.errors import Fault
from clawtree.proxy.backends.endpoint import Endpoint
from clawtree.proxy.settings import SamplingSettings
from clawtree.synth.budget import BudgetSpent, TokenBudget
from clawtree.synth.client import ModelClient, ModelReply
from tests.synth.scripted import KEY, running_endpoint


def asking(server, rpm=None, budget=None, max_tokens=4096):
    model = ModelClient(
        Endpoint(server.url, KEY), "m", SamplingSettings(1, max_tokens), RateLimiter(rpm), TokenBudget(budget, 0)
    )
    return lambda: model.ask([{"role": "user", "content": "x" * 210}], greedy=False)


def in_turn(*replies):
    waiting = iter(replies)
    return lambda request: next(waiting, "Yes.")


async def test_requests_keep_to_the_rate():
    with running_endpoint(in_turn()) as server:
        ask = asking(server, rpm=1200)
        started = time.monotonic()
        await asyncio.gather(*(ask() for _ in range(5)))
    assert all(at - started >= 0.05 * number for number, at in enumerate(sorted(server.times)))


async def test_a_429_holds_every_request_back_for_as_long_as_it_says(monkeypatch):
    monkeypatch.setattr(chat_client, "BUSY_WAITS_S", (0,))
    paused = asyncio.Event()
    pause = RateLimiter.pause
    monkeypatch.setattr(RateLimiter, "pause", lambda *arguments: (pause(*arguments), paused.set()))
    with running_endpoint(in_turn((429, "Wait.", {"Retry-After": "0.3"}))) as server:
        ask = asking(server)
        first = asyncio.create_task(ask())
        await paused.wait()
        await asyncio.gather(first, ask())
    assert len(server.times) == 3 and min(server.times[1:]) - server.times[0] >= 0.3


async def test_patience_with_429s_lasts_while_others_are_answered(monkeypatch):
    monkeypatch.setattr(chat_client, "BUSY_WAITS_S", (0,))
    turns = itertools.count(1)
    with running_endpoint(lambda request: (429, "Busy.") if next(turns) in (1, 3) else "Yes.") as server:
        ask = asking(server, rpm=600)
        await asyncio.gather(ask(), ask())
    with running_endpoint(lambda request: (429, "Busy.")) as server, pytest.raises(Fault, match="429"):
        await asking(server)()


@pytest.mark.parametrize(
    "refusal",
    [(429, "insufficient_quota"), (429, "Tomorrow.", {"Retry-After": formatdate(time.time() + 86400, usegmt=True)})],
    ids=["quota", "date"],
)
async def test_a_limit_that_waiting_will_not_lift_is_a_fault_at_once(refusal):
    with running_endpoint(in_turn(refusal)) as server, pytest.raises(Fault, match="429"):
        await asking(server)()


async def test_requests_at_once_cannot_overshoot_the_budget():
    with running_endpoint(in_turn()) as server:
        ask = asking(server, budget=450, max_tokens=130)
        results = await asyncio.gather(*(ask() for _ in range(8)), return_exceptions=True)
    assert sorted(type(result).__name__ for result in results) == [BudgetSpent.__name__] * 5 + ["ModelReply"] * 3


async def test_it_adapts_to_what_a_server_takes(monkeypatch):
    monkeypatch.setattr(chat_client, "RETRY_WAITS_S", (0, 0))
    refusals = (400, "Use max_completion_tokens."), (400, "No temperature."), (400, "Past the context length.")
    cut = {"choices": [{"message": {"content": f"By {KEY}"}, "finish_reason": "length"}]}
    with running_endpoint(in_turn(*refusals, (502, "Gateway."), {"choices": []}, cut)) as server:
        assert await asking(server)() == ModelReply("By ***", True, 70, 2)
    assert server.requests[-1].keys() == {"model", "messages", "max_completion_tokens"}
    assert server.requests[-1]["max_completion_tokens"] == 2048


async def test_a_reply_that_ends_in_an_error_is_a_fault(monkeypatch):
    monkeypatch.setattr(chat_client, "RETRY_WAITS_S", (0,))
    failed = {"choices": [{"message": {"content": None}, "finish_reason": "error"}]}
    with running_endpoint(lambda request: failed) as server, pytest.raises(Fault):
        await asking(server)()
    assert len(server.requests) == 2


async def test_reasoning_that_only_the_total_shows_is_counted():
    usage = {"prompt_tokens": 10, "completion_tokens": 20, "total_tokens": 5030}
    with running_endpoint(in_turn({"choices": [{"message": {"content": "Yes."}}], "usage": usage})) as server:
        assert await asking(server)() == ModelReply("Yes.", False, 10, 5020)


async def test_a_text_that_never_fits_is_refused():
    with running_endpoint(lambda request: (400, "Past the context length.")) as server, pytest.raises(Refused):
        await asking(server)()
