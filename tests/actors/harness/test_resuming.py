"""Ten turns of a real harness, whose node is lost while the seventh is sampled."""

import pytest

from clawtree.actors.harness.settings import HarnessSettings
from clawtree.bench.tasks.sources import load_tasks
from tests.support.cuts import Run, TurnEngine
from tests.support.harnesses import assert_exact, finish, shell_call
from tests.support.rollouts import write_task
from tests.support.tiers import long_except

pytestmark = pytest.mark.slow
CHECKER = '[ "$(cat out | xargs)" = "1 2 3 4 5 6 7 8 9" ] && echo 1 || echo 0'
CASES = [(harness, profile) for harness in ("claude-code", "codex", "openclaw") for profile in ("full", "small")]


@pytest.fixture
def cut_at_seven(sandboxes, renderer, tmp_path):
    async def cut_at_seven(harness, profile, third):
        extras = {1: "ls -l --full-time", 2: "time sleep 0.01", 3: third, 4: "false", 5: "cat out"}
        commands = [f"echo {turn} >> out; {extras.get(turn, 'true')}" for turn in range(1, 10)]
        engine = TurnEngine(
            [*(shell_call(harness, command) for command in commands), finish(harness)], hangs_at=[7], digested_at=6
        )
        tasks = load_tasks(str(write_task(tmp_path / "task", CHECKER)))
        run = Run(tmp_path / "run", sandboxes, renderer, engine, tasks, HarnessSettings([harness], profile=profile))
        run.launch()
        await run.lose_node()
        return await run.finish(), engine

    return cut_at_seven


@pytest.mark.parametrize(("harness", "profile"), long_except(CASES, ("codex", "full")))
async def test_it_goes_on_and_no_token_is_sampled_twice(cut_at_seven, harness, profile):
    rollout, engine = await cut_at_seven(harness, profile, third="date")
    assert (rollout.score, rollout.end, rollout.replayed, rollout.mismatch) == (1, "finished", 6, "")
    assert engine.turns == list(range(1, 11))
    assert rollout.calls[5].workspace
    assert_exact(rollout, engine)


@pytest.mark.long
@pytest.mark.parametrize("harness", ["claude-code", "codex"])
async def test_a_tool_with_varying_output_falls_back(cut_at_seven, harness):
    rollout, engine = await cut_at_seven(harness, "full", third="od -An -N8 -tu8 /dev/urandom")
    assert (rollout.score, rollout.end, rollout.replayed) == (1, "finished", 3)
    assert rollout.mismatch.startswith("call 4: a tool message has")
    assert engine.turns == [*range(1, 7), *range(4, 11)]
    del engine.sampled[3:6]
    assert_exact(rollout, engine)
