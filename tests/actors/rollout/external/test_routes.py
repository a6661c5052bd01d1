"""What clients do to a run that hands out its own tasks."""

import asyncio
import itertools
import json
import shutil
import socket
import sys
from contextlib import AsyncExitStack

import pytest

from clawtree.actors.rollout.external import routes
from clawtree.api import read_rollouts
from clawtree.bench.scoring.verifier import Scoring
from clawtree.core.errors import Fault
from clawtree.core.plugins import read_plugin
from clawtree.core.storage.run_folder import TRAINED_FILE
from clawtree.proxy.outside import client as client_module
from clawtree.proxy.outside.client import Client, RunEnded, TrainerError
from tests.support.clients import post
from tests.support.commands import free_port
from tests.support.external import Questions, ask, attempt, running_proxy_of, running_trainer, until, work
from tests.support.proxy import ADMIN_KEY, scripted_backend


def outcomes(run_dir):
    return [(each.score, each.fault, each.end) for each in read_rollouts(run_dir)]


async def reward(trainer, rollout_id, **body):
    status, text = await post(trainer, f"/admin/rollouts/{rollout_id}/reward", body, ADMIN_KEY)
    return status, json.loads(text)


async def is_idle(trainer):
    return not (await trainer.buffer.status()).in_flight


@pytest.mark.parametrize(("clients", "max_staleness"), [(1, 0), (1, 2), (12, 0), (12, 1)])
async def test_every_acknowledged_reward_is_trained_once_and_clients_end_with_the_run(
    tmp_path, renderer, clients, max_staleness
):
    algorithm = {"group_size": 3, "groups_per_step": 2, "max_staleness": max_staleness}
    async with running_trainer(tmp_path, renderer, algorithm=algorithm) as trainer:
        client = trainer.client()
        working = [work(client, itertools.repeat(None)) for _ in range(clients)]
        groups, *acknowledged = await asyncio.gather(trainer.train(3), *working)
    trained = [[rollout.id for rollout in group] for group in groups]
    assert sorted(itertools.chain(*trained)) == sorted(itertools.chain(*acknowledged))
    assert [(len(group), len({rollout.task for rollout in group})) for group in groups] == [(3, 1)] * 6
    lines = [json.loads(line) for line in (tmp_path / TRAINED_FILE).read_text().splitlines()]
    assert [(line["step"], line["groups"]) for line in lines] == [(n + 1, trained[2 * n : 2 * n + 2]) for n in range(3)]


async def test_the_learner_waits_for_a_slow_client_and_opening_waits_for_the_learner(tmp_path, renderer, monkeypatch):
    monkeypatch.setattr(routes, "WAIT_S", 0.01)
    async with running_trainer(tmp_path, renderer, algorithm={"max_staleness": 1}) as trainer:
        await trainer.start(4)
        client = trainer.client()
        async with client.rollout() as slow:
            await ask(slow)
            for _ in range(3):
                await attempt(client)
            await trainer.step()
            for _ in range(2):
                await attempt(client)
            stepping = asyncio.create_task(trainer.step())
            opening = asyncio.create_task(attempt(client))
            assert not (await asyncio.wait([stepping, opening], timeout=0.2))[0]
            slow.reward = 0
        assert slow.id in [rollout.id for rollout in (await stepping).groups[0]]
        assert (await opening).receipt["score"] == 1


async def test_held_out_tasks_are_handed_out_and_the_verifier_scores_where_the_client_does_not(tmp_path, renderer):
    (tmp_path / "r.py").write_text("def score(a):\n    return a.final_message == str(a.metadata['answer'])\n")
    scoring = Scoring(plugin=read_plugin(f"{tmp_path}/r.py:score"))
    async with running_trainer(tmp_path / "run", renderer, "1", scoring=scoring) as trainer:
        evaluation = asyncio.create_task(trainer.buffer.evaluate(Questions(3, "held"), 1, 0))
        for number, own in enumerate([None, None, 0.25]):
            async with trainer.client().rollout() as rollout:
                assert (rollout.task, rollout.metadata, rollout.heldout) == (f"held{number}", {"answer": number}, True)
                assert rollout.messages == [{"role": "user", "content": rollout.prompt}]
                await ask(rollout)
                rollout.reward = own
        assert await evaluation == {"external": {"held0": [0], "held1": [1], "held2": [0.25]}}
    async with running_trainer(tmp_path / "run", renderer) as resumed:
        without_any_client = resumed.buffer.evaluate(Questions(3, "held"), 1, 0)
        assert await asyncio.wait_for(without_any_client, 60) == await evaluation


async def test_a_killed_client_is_a_fault_at_once_and_its_task_goes_to_the_next(tmp_path, renderer):
    """The client file alone, in a Python that has no packages."""
    shutil.copy(client_module.__file__, tmp_path / "clawtree_client.py")
    program = """
import sys
from urllib.request import ProxyHandler, Request, build_opener
from clawtree_client import Client
with Client(sys.argv[1]).rollout() as rollout:
    body = b'{"messages": [{"role": "user", "content": "hi"}]}'
    request = Request(rollout.base_url + "/chat/completions", body, {"x-api-key": rollout.api_key})
    build_opener(ProxyHandler({})).open(request).read()
    print(rollout.task, flush=True)
    input()
"""
    async with running_trainer(tmp_path / "run", renderer) as trainer:
        await trainer.start(1)
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            "-Sc",
            program,
            trainer.url,
            cwd=tmp_path,
            env={"CLAWTREE_ADMIN_KEY": ADMIN_KEY},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
        )
        task = (await process.stdout.readline()).decode().strip()
        process.kill()
        await process.wait()
        assert [(await attempt(trainer.client())).task for _ in range(2)] == [task, task]
        assert len((await trainer.step()).groups[0]) == 2
    assert sorted(outcomes(tmp_path / "run"), key=str) == [*[(1, None, "finished")] * 2, (None, "connection", "fault")]


async def test_a_client_that_is_cancelled_while_it_waits_or_before_any_call_uses_nothing_up(tmp_path, renderer):
    async with running_trainer(tmp_path, renderer) as trainer:
        client = trainer.client()
        waiting = [asyncio.create_task(attempt(client)) for _ in range(3)]
        await asyncio.wait(waiting, timeout=0.1)
        for task in waiting:
            task.cancel()
        await trainer.start(1)
        for _ in range(4):
            with pytest.raises(asyncio.CancelledError):
                async with client.rollout():
                    raise asyncio.CancelledError
        await asyncio.gather(attempt(client), attempt(client), trainer.step())
    assert outcomes(tmp_path) == [(1, None, "finished")] * 2


async def test_an_exception_scores_0_and_is_raised_again_unless_infrastructure_caused_it(tmp_path, renderer):
    async def crashes(rollout):
        raise KeyError("the reply has no such field")

    async def loses_its_database(rollout):
        try:
            socket.create_connection(("127.0.0.1", free_port()))
        except OSError as error:
            raise LookupError from error

    async def discards(rollout):
        rollout.reward = 1
        rollout.discard("the search index is down")

    async def goes_on_for_ever(rollout):
        for turn in itertools.count():
            await ask(rollout, f"turn {turn}")

    async def meets_a_dead_engine(rollout):
        trainer.engine.replies = [Fault("engine", "it died")]
        await ask(rollout, "more")

    async def run(agent):
        async with trainer.client().rollout() as rollout:
            await ask(rollout)
            await agent(rollout)

    async with running_trainer(tmp_path, renderer, algorithm={"group_size": 8}) as trainer:
        await trainer.start(1)
        with pytest.raises(KeyError):
            await run(crashes)
        with pytest.raises(LookupError):
            await run(loses_its_database)
        for agent in (discards, goes_on_for_ever, meets_a_dead_engine):
            await run(agent)
    assert outcomes(tmp_path) == [
        (0, None, "harness"),
        (None, "client", "fault"),
        (None, "client", "fault"),
        (0, None, "turns"),
        (None, "engine", "fault"),
    ]
    assert "no such field" in next(read_rollouts(tmp_path)).detail


async def test_at_the_time_limit_a_live_agent_scores_0_and_a_silent_one_is_a_fault(tmp_path, renderer, monkeypatch):
    """The clock stands still until both have made a call."""
    now = [0.0]
    monkeypatch.setattr(routes, "_elapsed_s", lambda opened, session: now[0])
    async with running_trainer(tmp_path, renderer, timeout_s=0.05) as trainer:
        await trainer.start(1)
        silent = json.loads((await post(trainer, "/admin/rollouts", {}, ADMIN_KEY))[1])
        await post(trainer, "/v1/chat/completions", {"messages": silent["messages"]}, silent["key"])
        async with trainer.client().rollout() as slow:
            await ask(slow)
            now[0] = 1.0
            await until(lambda: is_idle(trainer))
            slow.reward = 1
        assert slow.receipt is None
        assert (await reward(trainer, silent["id"], reward=1))[1]["fault"] == "connection"
    assert set(outcomes(tmp_path)) == {(0, None, "time"), (None, "connection", "fault")}


async def test_a_repeated_reward_gets_the_same_receipt_also_after_a_restart(tmp_path, renderer):
    async with running_trainer(tmp_path, renderer) as trainer:
        await trainer.start(1)
        async with trainer.client().rollout() as rollout:
            await ask(rollout)
            answers = await asyncio.gather(*(reward(trainer, rollout.id, reward=0.5) for _ in range(3)))
            rollout.reward = 0.5
        assert answers == [(200, rollout.receipt)] * 3
        assert (await reward(trainer, rollout.id, reward=1))[0] == 409
    async with running_trainer(tmp_path, renderer) as trainer:
        assert await reward(trainer, rollout.id, reward=0.5) == (200, rollout.receipt)
        assert (await reward(trainer, rollout.id, reward=1))[0] == 409
    assert outcomes(tmp_path) == [(0.5, None, "finished")]


async def test_a_client_outlasts_a_restart_in_the_middle_of_its_rollout(tmp_path, renderer):
    port = free_port()
    first_launch = AsyncExitStack()
    is_down = asyncio.Event()

    async def agent():
        client = Client(f"http://127.0.0.1:{port}", ADMIN_KEY)
        async with client.rollout() as lost:
            await ask(lost)
            await first_launch.aclose()
            is_down.set()
            await ask(lost, "more")
        return lost, await attempt(client)

    working = asyncio.create_task(agent())
    await (await first_launch.enter_async_context(running_trainer(tmp_path, renderer, port=port))).start(1)
    await is_down.wait()
    async with running_trainer(tmp_path, renderer, port=port) as trainer:
        await trainer.start(1)
        lost, again = await working
    assert (lost.receipt, again.task) == (None, lost.task)
    assert outcomes(tmp_path) == [(1, None, "finished")]


async def test_the_rollouts_of_a_replaced_replica_are_handed_out_again(tmp_path, renderer):
    async with running_trainer(tmp_path, renderer) as trainer:
        await trainer.start(1)
        for _ in range(2):
            await post(trainer, "/admin/rollouts", {}, ADMIN_KEY)
        async with running_proxy_of(trainer.buffer, scripted_backend(renderer, trainer.engine)) as url:
            client = Client(url, ADMIN_KEY)
            await asyncio.gather(attempt(client), attempt(client), trainer.step())
    assert [fault for _, fault, _ in outcomes(tmp_path)] == ["worker", "worker", None, None]


async def test_an_assignment_that_is_lost_on_its_way_from_the_buffer_is_handed_out_again(tmp_path, renderer):
    async def lose_the_answer(*arguments):
        del trainer.buffer.hand_out
        await trainer.buffer.hand_out(*arguments)
        raise Fault("buffer", "it is out of reach")

    async with running_trainer(tmp_path, renderer) as trainer:
        trainer.buffer.hand_out = lose_the_answer
        (group,), _ = await asyncio.gather(trainer.train(1), work(trainer.client(), itertools.repeat(None)))
    assert len(group) == 2


async def test_more_clients_than_may_wait_are_asked_to_come_again(tmp_path, renderer):
    async with running_trainer(tmp_path, renderer, most_waiting=1) as trainer:
        refused, waiting = await asyncio.wait(
            [asyncio.create_task(post(trainer, "/admin/rollouts", {}, ADMIN_KEY)) for _ in range(2)],
            return_when=asyncio.FIRST_COMPLETED,
        )
        assert refused.pop().result()[0] == 429
        late = asyncio.create_task(attempt(trainer.client()))
        await trainer.start(1)
        assert (await late).receipt["score"] == 1
        assert (await waiting.pop())[0] == 200


async def test_mistakes_are_refused_with_their_fix(tmp_path, renderer):
    async with running_trainer(tmp_path, renderer, algorithm={"group_size": 8}) as trainer:
        await trainer.start(1)
        client = trainer.client()
        with pytest.raises(TrainerError, match="needs the admin key"):
            await attempt(Client(trainer.url, "wrong"))
        with pytest.raises(TrainerError, match="leave `task`"):
            await attempt(client, "mine")
        with pytest.raises(TrainerError, match="no verifier="):
            await attempt(client, reward=None)
        with pytest.raises(ValueError, match="finite"):
            await attempt(client, reward=float("nan"))
        async with client.rollout() as rollout:
            assert (await post(trainer, "/admin/rollouts", {}, rollout.api_key))[0] == 401
            assert (await post(trainer, f"/admin/rollouts/{rollout.id}/reward", {"reward": 1}, rollout.api_key))[
                0
            ] == 401
            assert (await reward(trainer, rollout.id, score=1))[0] == 400
            rollout.reward = 1
        assert "made no call" in rollout.receipt["detail"]
        await trainer.buffer.end()
        with pytest.raises(RunEnded):
            await attempt(client)
    assert {score for score, _, _ in outcomes(tmp_path)} == {None}
    with pytest.raises(TrainerError, match="has not answered for 0 s"):
        await attempt(Client(trainer.url, ADMIN_KEY, patience_s=0))
