"""What `serve` has on disk at each moment, and what `sft` takes from it."""

import json
from contextlib import asynccontextmanager

import pytest

from clawtree.actors.rollout.external.served_buffer import ServedBuffer
from clawtree.api import load_settings, read_rollouts
from clawtree.core.errors import Fault, InputError
from clawtree.core.storage.run_folder import RunFolder
from clawtree.jobs.sft.examples import data_sources
from clawtree.jobs.sft.served import served_rollouts
from clawtree.proxy.outside.client import Client
from clawtree.proxy.rendering.demonstrations import tokenize_demonstrations
from tests.support.clients import HELLO, chat_turn, post
from tests.support.external import attempt
from tests.support.proxy import ADMIN_KEY, ScriptedEngine, running_proxy, scripted_backend, text_of

ACTS = '<tool_call>\n{"name": "act", "arguments": {}}\n</tool_call>'


@asynccontextmanager
async def serving(run_dir, renderer, engine):
    """Leaving it is a kill: nothing that is open is closed."""
    with RunFolder(run_dir, "serve"):
        buffer = ServedBuffer(run_dir, {}, 0, 0)
        async with running_proxy(scripted_backend(renderer, engine), store=buffer) as proxy:
            yield proxy
        await buffer.close()


async def test_a_kill_loses_no_finished_call_and_the_next_launch_logs_each_once(tmp_path, renderer):
    engine = ScriptedEngine("A title", ACTS, "Done.")
    async with serving(tmp_path, renderer, engine) as proxy:
        await post(proxy, "/v1/chat/completions", {"messages": [{"role": "system", "content": "Name it."}, *HELLO]})
        history = list(HELLO)
        for stream in (False, True):
            await chat_turn(proxy.url, history, stream)
        assert list(read_rollouts(tmp_path)) == []
    (killed,) = read_rollouts(tmp_path)
    assert [list(killed.tokens(index)) for index in range(3)] == engine.sampled
    assert (killed.end, [call.label for call in killed.calls]) == ("interrupted", ["side", "main", "main"])

    async with serving(tmp_path, renderer, engine) as proxy:
        await chat_turn(proxy.url, list(HELLO), False)
        for _ in range(2):
            await proxy.admin.store_idle(600)
        assert list(read_rollouts(tmp_path)) == [killed]
        await proxy.admin.store_idle(0)
    assert [len(rollout.calls) for rollout in read_rollouts(tmp_path)] == [3, 1]
    assert not list((tmp_path / "open").rglob("*.msgpack"))


async def test_a_disk_that_fails_is_reported_and_the_calls_are_saved_once_it_works(tmp_path, renderer):
    async with serving(tmp_path, renderer, ScriptedEngine("a", "b")) as proxy:
        (tmp_path / "open").write_text("in the way")
        history = list(HELLO)
        assert (await chat_turn(proxy.url, history, False))[0] == "a"
        with pytest.raises(Fault, match="cannot be written"):
            await proxy.admin.store_idle(600)
        (tmp_path / "open").unlink()
        await chat_turn(proxy.url, history, False)
    assert [[call.messages[-1].content for call in each.calls] for each in read_rollouts(tmp_path)] == [["a", "b"]]


async def test_a_reward_is_acknowledged_again_after_a_restart_and_stored_once(tmp_path, renderer):
    async with serving(tmp_path, renderer, ScriptedEngine("a")) as proxy:
        rollout = await attempt(Client(proxy.url, ADMIN_KEY), "greet", reward=0.5)
    async with serving(tmp_path, renderer, ScriptedEngine("a")) as proxy:
        status, text = await post(proxy, f"/admin/rollouts/{rollout.id}/reward", {"reward": 0.5}, ADMIN_KEY)
    assert (status, json.loads(text)) == (200, rollout.receipt)
    assert [(each.task, each.score) for each in read_rollouts(tmp_path)] == [("greet", 0.5)]


async def test_sft_takes_served_rollouts_with_their_tools_from_a_least_reward(tmp_path, renderer):
    def taken(*overrides):
        settings = load_settings(None, [f"sft.data={tmp_path}", *overrides])
        (path,) = data_sources(settings.sft)
        return {rollout.task: found for rollout, found in served_rollouts(path, settings)}

    async with serving(tmp_path, renderer, ScriptedEngine(ACTS)) as proxy:
        with pytest.raises(InputError, match="holds no conversation"):
            taken()
        await chat_turn(proxy.url, list(HELLO), False)
    assert list(taken()) == [""]

    async with serving(tmp_path, renderer, ScriptedEngine(ACTS)) as proxy:
        for task, reward in {"good": 0.9, "fair": 0.5, "poor": 0.1}.items():
            async with Client(proxy.url, ADMIN_KEY).rollout(task) as rollout:
                await chat_turn(proxy.url, list(HELLO), False, rollout.api_key)
                rollout.reward = reward
    assert list(taken()) == ["good", "fair"]
    assert list(taken("collect.min_score=0")) == ["good", "fair", "poor", ""]
    (demonstrations,) = taken("collect.min_score=0.8").values()
    (call,) = tokenize_demonstrations(renderer, demonstrations, 4096).calls
    assert '"act"' in text_of(call.added)
    assert text_of(call.reply).startswith(ACTS)
