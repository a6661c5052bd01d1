import asyncio
from collections import Counter

import pytest

from clawtree.actors.engine.pool import EnginePool
from clawtree.core.errors import EngineLost, EngineNotReady, Fault
from clawtree.core.records.tokens import ints
from clawtree.core.sampling import SampleRequest
from tests.support.proxy import ScriptedEngine, text_of

LOST, STARTING = EngineLost("engine", "gone"), EngineNotReady("engine", "starting")


async def ask(pool, conversation):
    return text_of((await pool.sample(SampleRequest(ints([5]), 1, 1.0, conversation=conversation))).tokens)


async def test_new_conversations_go_by_load_and_then_stay():
    pool = EnginePool([ScriptedEngine(name, delay_s=0.01) for name in "abc"])
    first = await asyncio.gather(*(ask(pool, n) for n in range(30)))
    assert Counter(first) == dict.fromkeys("abc", 10)
    assert [await ask(pool, n) for n in range(30)] == first


async def test_requests_move_off_a_lost_engine():
    pool = EnginePool([ScriptedEngine(LOST, delay_s=0.01), ScriptedEngine("b")])
    assert set(await asyncio.gather(*(ask(pool, n) for n in range(6)))) == {"b"}


async def test_a_request_waits_for_a_replacement_however_long_it_starts():
    assert await ask(EnginePool([ScriptedEngine(LOST, *[STARTING] * 9, "a")], rest_s=0.001), 0) == "a"


@pytest.mark.parametrize(("error", "tries"), [(LOST, 3), (Fault("engine", "refused"), 1)])
async def test_a_request_that_kills_engines_or_is_refused_is_a_fault(error, tries):
    engine = ScriptedEngine(error)
    with pytest.raises(Fault):
        await ask(EnginePool([engine], rest_s=0.001), 0)
    assert len(engine.requests) == tries
