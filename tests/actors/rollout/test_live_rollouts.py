"""Rollouts in a live container, with scripted replies."""

import pytest

from clawtree.core.records.file_changes import FileChange
from clawtree.core.records.rollout import leaves
from tests.bench.formats.harbor.test_scoring import REPORT, stepped
from tests.bench.formats.samples import harbor, load
from tests.support.harnesses import shell_call
from tests.support.proxy import ScriptedEngine, scripted_backend
from tests.support.rollouts import fenced, run_rollout


async def roll_out(sandboxes, renderer, folder, *replies, **options):
    engine = ScriptedEngine(*replies)
    rollout = await run_rollout(sandboxes, scripted_backend(renderer, engine), load(folder)[0], **options)
    return rollout, engine


async def test_each_step_is_a_new_conversation_with_its_own_limits_and_exact_tokens(sandboxes, renderer, tmp_path):
    replies = [fenced("echo 0.5 > score"), "Done.", fenced("cp ready done"), "Done."]
    rollout, engine = await roll_out(sandboxes, renderer, stepped(tmp_path, ""), *replies, max_turns=2)
    assert (rollout.score, rollout.end) == (0.75, "finished")
    assert rollout.checks == {"reward": 0.75, "step/one": 0.5, "step/two": 1}
    assert FileChange("score", "added", "+0.5") in rollout.changes
    assert rollout.checker_output.startswith("Step one:") and "Step two:" in rollout.checker_output
    assert [call.parent for call in rollout.calls] == [None, 0, None, 2]
    assert len(leaves(rollout.calls)) == 2
    assert [list(rollout.tokens(index)) for index in range(4)] == list(map(list, engine.sampled))


@pytest.mark.slow
async def test_a_child_that_is_killed_for_memory_does_not_end_the_episode(sandboxes, renderer, tmp_path):
    harbor(tmp_path, f"test $(cat code) = 137{REPORT}", "[environment]\nmemory_mb = 100")
    replies = [fenced("tail /dev/zero; echo $? > code"), "Done."]
    rollout, _ = await roll_out(sandboxes, renderer, tmp_path, *replies)
    assert (rollout.score, rollout.end) == (1, "finished")


@pytest.mark.slow
async def test_agent_and_tests_run_as_their_own_users(sandboxes, renderer, tmp_path):
    harness = "claude-code"
    toml = 'agent = {user = "nobody"}\nverifier = {user = 7}'
    harbor(tmp_path, f'[[ "$(cat /logs/agent/id) $(id -u)" == "65534 7" ]]{REPORT}', toml)
    replies = [shell_call(harness, "id -u > /logs/agent/id"), "Done."]
    rollout, _ = await roll_out(sandboxes, renderer, tmp_path, *replies, context=200_000, name=harness, profile="small")
    assert (rollout.score, rollout.end) == (1, "finished"), rollout.detail
