import asyncio
from dataclasses import replace

import pytest

from clawtree.actors.engine.channel import SampleChannel, serve_channel
from clawtree.core.errors import EngineLost, EngineNotReady, Fault
from clawtree.core.records.routed_experts import RoutedExperts
from clawtree.core.records.token_masks import FORCED, TokenMasks
from clawtree.core.records.tokens import floats, ints
from clawtree.core.sampling import Sample, SampleRequest

REQUEST = SampleRequest(ints(range(70_000)), 5, 0.7, frozenset({1, 2}), 2**63 - 1, 3, 2**62)
SAMPLE = Sample(ints([4, 2]), floats([-0.1, -2]), ints([7, 8]), "stop", 9, RoutedExperts.of([b"\1", b"\2"]))
SAMPLE = replace(SAMPLE, masks=TokenMasks([b"mask"], ints([0, FORCED])), top_logprobs=[[(4, -0.5), (3, -1.0)], []])


class Engine:
    """It answers each request when the test does."""

    def __init__(self):
        self.asked, self.lives = asyncio.Queue(), []
        self.channel = SampleChannel(self.invite, "127.0.0.1")

    async def sample(self, request):
        self.asked.put_nowait((request, answer := asyncio.Future()))
        return await answer

    async def invite(self, *address):
        self.lives.append(life := asyncio.create_task(serve_channel(self, *address)))
        await asyncio.wait([life])
        raise EngineLost("engine", "it died")

    async def ask(self, request=REQUEST):
        call = asyncio.create_task(self.channel.sample(request))
        received, answer = await asyncio.wait_for(self.asked.get(), 30)
        assert received == request
        return call, answer


async def test_requests_share_one_connection_and_are_answered_in_any_order():
    engine = Engine()
    (first, early), (second, late) = await engine.ask(), await engine.ask(replace(REQUEST, seed=1))
    late.set_result(SAMPLE)
    assert await second == SAMPLE and not first.done()
    early.set_result(replace(SAMPLE, finish="length"))
    assert (await first).finish == "length" and len(engine.lives) == 1


class Gone(EngineNotReady): ...


@pytest.mark.parametrize(
    ("error", "kind", "detail"),
    [(Gone("engine", "wait"), EngineNotReady, "wait"), (KeyError(1), Fault, "KeyError: 1")],
)
async def test_an_engines_error_keeps_its_kind(error, kind, detail):
    call, answer = await Engine().ask()
    answer.set_exception(error)
    with pytest.raises(Fault) as raised:
        await call
    assert (type(raised.value), raised.value.boundary, raised.value.detail) == (kind, "engine", detail)


async def test_a_cancelled_request_is_cancelled_in_the_engine():
    call, answer = await Engine().ask()
    call.cancel()
    await asyncio.wait([answer], timeout=30)
    assert answer.cancelled()


async def test_a_lost_engine_fails_its_requests_and_the_next_one_connects_again():
    engine = Engine()
    call, answer = await engine.ask()
    engine.lives[0].cancel()
    with pytest.raises(EngineLost, match="it died"):
        await call
    call, again = await engine.ask()
    again.set_result(SAMPLE)
    assert await call == SAMPLE and answer.cancelled()


async def test_a_caller_without_the_secret_is_sent_nothing():
    engine, heard = Engine(), []

    async def invite(host, port, secret):
        reader, writer = await asyncio.open_connection(host, port)
        writer.write(bytes(len(secret)))
        heard.append(await reader.read())
        writer.close()
        await engine.invite(host, port, secret)

    engine.channel = SampleChannel(invite, "127.0.0.1")
    call, answer = await engine.ask()
    answer.set_result(SAMPLE)
    assert await call == SAMPLE and heard == [b""]
