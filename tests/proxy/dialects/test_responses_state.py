"""`previous_response_id` and `item_reference`."""

import json

import openai
import pytest

from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects.openai.response_store import ResponseStore
from clawtree.proxy.sessions.session import Limits
from tests.support.clients import HELLO, post
from tests.support.harnesses import call
from tests.support.proxy import KEY, ScriptedEngine, running_proxy, scripted_backend, text_of

ROUTE = "/v1/responses"
REQUEST = {"model": "m", "instructions": "Be brief.", "tools": [{"type": "function", "name": "act"}]}


@pytest.mark.parametrize("stream", [False, True])
async def test_a_stored_history_gives_the_prompt_of_one_that_is_sent_whole(renderer, stream):
    engine = ScriptedEngine("<think>Hm.</think>Look." + call("act"), "Done.")
    async with (
        running_proxy(scripted_backend(renderer, engine)) as proxy,
        openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key=KEY, max_retries=0) as client,
    ):

        async def create(**fields):
            if not stream:
                return await client.responses.create(**REQUEST, **fields)
            return [event async for event in await client.responses.create(**REQUEST, **fields, stream=True)][
                -1
            ].response

        first = await create(input="hello")
        result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "ok"}
        await create(input=[*HELLO, *first.output, result])
        await create(input=[*HELLO, *({"type": "item_reference", "id": item.id} for item in first.output), result])
        await create(input=[*HELLO, *({"id": item.id} for item in first.output), result])
        second = await create(input=[result], previous_response_id=first.id)
        await create(input="And now?", previous_response_id=second.id)
    opening, whole, *stored, third = engine.sampled
    assert stored == [whole] * 3
    assert whole[: len(opening)] == opening and third[: len(whole)] == whole
    assert text_of(third).count("Be brief.") == 1 and "And now?" in text_of(third)


async def test_an_id_opens_nothing_for_another_key_or_if_it_was_not_stored(renderer):
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("A secret."))) as proxy:
        mine, other = [(await proxy.admin.open(seed, Limits(9))).key for seed in range(2)]
        kept = json.loads((await post(proxy, ROUTE, {"input": "a"}, mine))[1])
        unkept = json.loads((await post(proxy, ROUTE, {"input": "b", "store": False}, mine))[1])
        for response, key, expected in [(kept, mine, 200), (kept, other, 400), (kept, KEY, 400), (unkept, mine, 400)]:
            reference = {"type": "item_reference", "id": response["output"][0]["id"]}
            for body in ({"input": "c", "previous_response_id": response["id"]}, {"input": [*HELLO, reference]}):
                status, text = await post(proxy, ROUTE, body, key)
                assert status == expected and ("not found" in text) == (expected == 400)


async def test_a_stored_response_is_retrieved_by_its_own_key_alone(renderer):
    async with (
        running_proxy(scripted_backend(renderer, ScriptedEngine("Paris."))) as proxy,
        openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key=KEY, max_retries=0) as client,
    ):
        made = await client.responses.create(model="m", input="Where?")
        assert await client.responses.retrieve(made.id) == made
        other = client.with_options(api_key=(await proxy.admin.open(0, Limits(9))).key)
        for asker, name in [(other, made.id), (client, made.output[0].id)]:
            with pytest.raises(openai.NotFoundError, match="not stored for this key"):
                await asker.responses.retrieve(name)
        with pytest.raises(openai.BadRequestError, match="`stream` is not supported"):
            await client.responses.retrieve(made.id, stream=True)
        with pytest.raises(openai.NotFoundError, match="is not supported"):
            await client.responses.delete(made.id)


def response(number, size):
    return {"id": f"resp_{number}", "output": [{"id": f"msg_{number}", "role": "assistant", "content": "x" * size}]}


def test_the_store_drops_the_least_recently_used_and_keeps_the_newest_whatever_its_size():
    store = ResponseStore(20_000)
    for number in range(50):
        store.keep([], response(number, 1000))
        assert store.resolve({"previous_response_id": "resp_0"})["input"] == response(0, 1000)["output"]
    with pytest.raises(ApiError, match="resp_1, which is not found"):
        store.resolve({"previous_response_id": "resp_1"})
    store.keep([], response(50, 30_000))
    assert store.resolve({"previous_response_id": "resp_50"})["input"] == response(50, 30_000)["output"]
    with pytest.raises(ApiError, match="not found"):
        store.resolve({"previous_response_id": "resp_0"})


def test_a_short_body_cannot_grow_without_bound():
    store = ResponseStore(20_000)
    store.keep([], response(0, 1000))
    with pytest.raises(ApiError) as refusal:
        store.resolve({"input": [{"id": "msg_0"}] * 30})
    assert refusal.value.status == 413
