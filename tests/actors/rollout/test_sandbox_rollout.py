"""The `shell` harness in real sandboxes, through the real proxy: what is scored, and what is a fault."""

import pytest

from clawtree.actors.rollout.settings import RolloutSettings
from clawtree.bench.tasks.shell_families import ShellTasks
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import File
from tests.support.proxy import ScriptedEngine, scripted_backend, text_of
from tests.support.rollouts import fenced, record_waits, run_rollout, steps, stop_clock_until, write_task


@pytest.fixture
def attempt(sandboxes, renderer, tmp_path):
    async def attempt(*replies, checker=None, delay_s=0.0, window=100_000, **harness):
        task = load_tasks(str(write_task(tmp_path / "task", *filter(None, [checker]))))[0]
        backend = scripted_backend(renderer, ScriptedEngine(*replies, delay_s=delay_s), window)
        return await run_rollout(sandboxes, backend, task, **harness)

    return attempt


async def test_the_two_turn_family_is_one_chain(sandboxes, renderer):
    task = ShellTasks("train")[4]
    rollout = await run_rollout(
        sandboxes, scripted_backend(renderer, ScriptedEngine(*map(fenced, steps(task)))), task, profile="brief"
    )
    assert (rollout.score, rollout.end, len(rollout.calls)) == (1, "finished", 2)
    assert rollout.calls[1].shared == len(rollout.tokens(0))
    assert text_of(rollout.calls[1].added).startswith("\n<|im_start|>user\nCreate a folder named")


async def test_the_agent_sees_output_exit_codes_and_no_checker(attempt):
    rollout = await attempt(fenced("sleep 100 & ls -A; echo $OPENAI_API_KEY; exit 3"), fenced("touch done"), "Done.")
    assert [call.messages[0].content for call in rollout.calls[1:]] == ["(exit code 3)", "(no output)"]
    assert rollout.score == 1


@pytest.mark.parametrize(
    ("command", "options", "end"),
    [
        ("touch done", {"max_turns": 3}, "turns"),
        ("touch done; seq 2000", {"window": 2000}, "context"),
        ("touch done; kill -9 $PPID", {}, "exited"),
    ],
)
async def test_limits_and_exits_are_scored_by_the_verifier(attempt, command, options, end):
    rollout = await attempt(fenced(command), **options)
    assert (rollout.score, rollout.fault, rollout.end) == (1, None, end)


async def test_an_agent_that_runs_out_of_time_is_scored_by_the_verifier(attempt, sandboxes, monkeypatch):
    stop_clock_until(monkeypatch, sandboxes, "done", then_s=1000)
    rollout = await attempt(fenced("touch done; sleep 100"), timeout_s=0.1)
    assert (rollout.score, rollout.fault, rollout.end) == (1, None, "time")


async def test_the_proxy_counts_the_waits_for_the_model(attempt, monkeypatch):
    waits = record_waits(monkeypatch)
    await attempt(fenced("touch done"), "Done.", delay_s=0.3)
    assert waits[0] > 0.5


async def test_breaking_the_sandbox_scores_zero(attempt):
    rollout = await attempt(fenced("touch done; for n in $(seq 400); do sleep 60 & done; wait"))
    assert (rollout.score, rollout.fault, rollout.end) == (0, None, "processes")


async def test_breaking_the_checker_scores_zero(attempt):
    rollout = await attempt(fenced("mkdir done"), "Done.", checker="set -e; touch log; : > done; echo 1")
    assert (rollout.score, rollout.fault, rollout.end) == (0, None, "checker")
    assert "Is a directory" in rollout.detail


@pytest.mark.parametrize(
    ("replies", "options", "boundary"),
    [
        ([fenced("touch done"), Fault("engine", "it died")], {}, "engine"),
        ([fenced("touch done"), KeyError("a bug")], {}, "proxy"),
        (["Done."], {"window": 10}, "harness"),
        (["Done."], {"checker": "exit 1"}, "checker"),
        ([fenced("echo 1 > done"), "Done."], {"checker": "cat done"}, "checker"),
    ],
)
async def test_a_fault_is_never_a_score(attempt, replies, options, boundary):
    rollout = await attempt(*replies, **options)
    assert (rollout.score, rollout.fault) == (None, boundary)


async def test_a_rollout_keeps_its_checks_and_on_request_the_workspace_before_the_checker(attempt):
    replies = fenced("echo hi > done; head -c 2000000 /dev/zero > large"), "Done."
    checker = """touch by-checker; echo '{"a": true, "b": 0}'"""
    rollout = await attempt(*replies, checker=checker, rollouts=RolloutSettings(keep_workspaces=True, workspace_mb=1))
    assert (rollout.score, rollout.checks) == (0.5, {"a": 1, "b": 0})
    assert (rollout.workspace.written, rollout.workspace.left_out) == ({"done": File(b"hi\n")}, ["large"])
