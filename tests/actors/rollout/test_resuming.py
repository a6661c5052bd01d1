"""A rollout of the `shell` harness that is cut off, and goes on in a fresh sandbox."""

import asyncio
from dataclasses import replace

import pytest

from clawtree.actors.harness.settings import HarnessSettings
from clawtree.actors.rollout.resuming import may_replay
from clawtree.actors.rollout.settings import RolloutSettings
from clawtree.bench.tasks.one_task import OneTask
from clawtree.bench.tasks.sources import load_tasks
from clawtree.bench.tasks.task import Event, Phase, Step, Trigger
from clawtree.core.records.transcript import main_transcript
from clawtree.core.sandboxing import Environment, File, Network
from tests.support.cuts import Run, TurnEngine
from tests.support.harnesses import assert_exact
from tests.support.proxy import text_of
from tests.support.rollouts import fenced, write_task

CHECKER = '[ "$(cat out | xargs)" = "1 2 3 4" ] && echo 1 || echo 0'


def counting(second="true"):
    commands = ["echo 1 >> out", f"echo 2 >> out; {second}", "echo 3 >> out", "echo 4 >> out"]
    return [*map(fenced, commands), "Done."]


@pytest.fixture
def start(sandboxes, renderer, tmp_path):
    def start(replies, hangs_at=(4,), digested_at=None, change=lambda task: task, **options):
        tasks = load_tasks(str(write_task(tmp_path / "task", CHECKER)))
        one = OneTask(change(tasks[0]), tasks.about(0))
        run = Run(tmp_path / "run", sandboxes, renderer, TurnEngine(replies, hangs_at, digested_at), one, **options)
        run.launch()
        return run

    return start


async def test_after_two_lost_nodes_no_turn_is_sampled_twice(start):
    run = start(counting(), hangs_at=(3, 5))
    await run.lose_node("first")
    await run.lose_node("second")
    rollout = await run.finish()
    assert (rollout.score, rollout.replayed, rollout.mismatch) == (1, 4, "")
    assert run.engine.turns == [1, 2, 3, 4, 5]
    assert_exact(rollout, run.engine)
    assert [call.shared for call in rollout.calls[1:]] == [call.length for call in rollout.calls[:-1]]
    status = await run.buffer.status()
    assert (status.resumed, status.mismatches) == (1, 0)


async def test_a_rollout_goes_on_in_the_next_launch(start):
    run = start(counting())
    async with run.node("first"):
        await run.until_hanging()
        await run.buffer.close()
    run.evaluating.cancel()
    run.launch()
    rollout = await run.finish()
    assert (rollout.score, rollout.replayed, run.engine.turns) == (1, 3, [1, 2, 3, 4, 5])


async def test_a_lost_sandbox_loses_no_call_that_was_not_saved_yet(start, sandboxes):
    run = start(counting())
    async with run.node("only"):
        await run.until(run.engine.hanging.wait())
        await sandboxes.destroy(*sandboxes._sandboxes)
        rollout = await run.scored()
    assert (rollout.score, rollout.replayed, run.engine.turns) == (1, 3, [1, 2, 3, 4, 5])


async def test_a_tool_with_varying_output_is_sampled_on_from_there(start):
    run = start(counting("od -An -N8 -tu8 /dev/urandom"))
    await run.lose_node()
    rollout = await run.finish()
    assert (rollout.score, rollout.replayed, run.engine.turns) == (1, 2, [1, 2, 3, 3, 4, 5])
    assert rollout.mismatch.startswith("call 3: a user message has")
    del run.engine.sampled[2]
    assert_exact(rollout, run.engine)
    assert (await run.buffer.status()).mismatches == 1


async def test_after_a_change_of_the_clock_the_model_is_shown_the_present_sandbox(start):
    replies = counting("date +%T.%N | tee /tmp/time")
    replies[3] = fenced("echo 4 >> out; cat /tmp/time")
    run = start(replies)
    await run.lose_node()
    rollout = await run.finish()
    assert (rollout.score, rollout.replayed, rollout.mismatch) == (1, 3, "")
    assert_exact(rollout, run.engine)
    old, now = rollout.calls[2].messages[0].content, rollout.calls[4].messages[0].content
    last_prompt = text_of(rollout.tokens(4))
    assert (last_prompt.count(old), last_prompt.count(now)) == (0, 2)
    assert [message.role for message in main_transcript(rollout.calls)] == ["system", *["user", "assistant"] * 5]


@pytest.mark.slow
async def test_a_workspace_that_differs_ends_the_replay(start):
    run = start(counting("head -c 16 /dev/urandom > noise"), digested_at=3)
    await run.lose_node()
    rollout = await run.finish()
    assert (rollout.score, rollout.replayed) == (1, 2)
    assert rollout.mismatch == "call 3: the workspace's files differ from the record"


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["turns", "tokens"])
async def test_limits_count_across_the_cut(start, limit):
    four_replies = sum(len(reply) + 1 for reply in counting()[:4])
    harness = HarnessSettings(["shell"], **{f"max_{limit}": 4 if limit == "turns" else four_replies})
    run = start(counting(), harness=harness)
    await run.lose_node()
    rollout = await run.finish()
    assert (rollout.end, rollout.replayed, run.engine.turns) == (limit, 3, [1, 2, 3, 4])


@pytest.mark.slow
async def test_the_time_of_replayed_commands_counts(start, sandboxes, monkeypatch):
    async def running_s(sandbox_id):
        return 1000 if is_cut.is_set() and sandbox_id and await sandboxes.peek(sandbox_id, ["slow"], 0) else 0

    is_cut = asyncio.Event()
    monkeypatch.setattr(sandboxes, "running_s", running_s)
    run = start(counting("touch slow"), harness=HarnessSettings(["shell"], timeout_s=0.1))
    await run.lose_node()
    run.engine.hangs_at = {4}
    is_cut.set()
    assert (await run.finish()).end == "time"


@pytest.mark.slow
async def test_a_dynamic_tasks_events_fire_again(start):
    event = Event("news", Trigger(turn=1), message="Also mind the news.", files={"news": File(b"hot")})
    run = start(counting("cat news"), change=lambda task: replace(task, events=[event]))
    await run.lose_node()
    rollout = await run.finish()
    assert (rollout.score, rollout.replayed, rollout.mismatch, rollout.events) == (1, 3, "", {"news": 1})
    assert_exact(rollout, run.engine)


@pytest.mark.slow
async def test_a_task_of_two_steps_goes_on_in_its_second(start):
    def with_steps(task):
        return replace(task, steps=[Step(name, f"Do the {name} half.", task.checker) for name in ("first", "second")])

    replies = counting()
    run = start([*replies[:2], "Done.", *replies[2:]], hangs_at=(5,), change=with_steps)
    run.engine.turn_of = lambda text: TurnEngine.turn_of(text) + 3 * ("second half" in text)
    await run.lose_node()
    rollout = await run.finish()
    assert (rollout.score, rollout.replayed, rollout.mismatch) == (0.5, 4, "")
    assert run.engine.turns == [1, 2, 3, 4, 5, 6]
    assert_exact(rollout, run.engine)


@pytest.mark.slow
async def test_a_task_with_a_network_starts_afresh(start):
    run = start(counting(), network=True, change=lambda task: replace(task, phase=Phase(network=Network(True))))
    await run.lose_node()
    rollout = await run.finish()
    assert (rollout.score, rollout.replayed, run.engine.turns) == (1, 0, [1, 2, 3, 1, 2, 3, 4, 5])


def test_only_a_network_that_the_agent_gets_forbids_a_replay(tmp_path):
    plain = load_tasks(str(write_task(tmp_path)))[0]
    with_service = replace(plain, environment=Environment(services={"db": Environment()}))
    online = replace(plain, environment=Environment(wants_network=True))
    later = replace(plain, steps=[Step("b", "", plain.checker, phase=Phase(network=Network(hosts=["pypi.org"])))])
    tasks = [plain, with_service, online, later]
    assert [may_replay(task, RolloutSettings(), True) for task in tasks] == [True, True, False, False]
    assert all(may_replay(task, RolloutSettings(), False) for task in tasks)
    assert may_replay(online, RolloutSettings(resume="on"), True)
    assert not may_replay(plain, RolloutSettings(resume="off"), False)
