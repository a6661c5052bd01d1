"""Real harnesses where their calls are not one chain: subagents, compaction and retries."""

import asyncio

import pytest

from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.records.rollout import leaves
from clawtree.core.records.tokens import common_prefix
from clawtree.trainer.forest.forest import build_forest
from tests.support.harnesses import assert_exact, call, shell_call
from tests.support.proxy import ScriptedEngine, scripted_backend, text_of
from tests.support.rollouts import run_rollout, write_task

SUMMARY = "<summary>The task is to make the file named done. Some long listings were printed on the way.</summary>"


@pytest.fixture
def attempt(sandboxes, renderer, tmp_path_factory):
    async def attempt(engine, harness="claude-code", window=200_000, prompt="Do it.", **options):
        task = load_tasks(str(write_task(tmp_path_factory.mktemp("task"), user_query=prompt)))[0]
        backend = scripted_backend(renderer, engine, window)
        rollout = await run_rollout(sandboxes, backend, task, 200_000, name=harness, **options)
        assert rollout.fault is None, rollout.detail
        assert_exact(rollout, engine)
        return rollout

    return attempt


def labels(rollout):
    return [captured.label for captured in rollout.calls]


async def test_claude_code_with_a_subagent(attempt):
    replies = {
        "main": [call("Agent", description="Help", prompt="HELPER: make the file.", run_in_background=False), "Done."],
        "subagent": [shell_call("claude-code", "touch done"), "Made it."],
    }
    rollout = await attempt(ScriptedEngine(lambda prompt: replies["main" if "Do it." in prompt else "subagent"].pop(0)))
    assert (rollout.score, labels(rollout)) == (1, ["main", "subagent", "subagent", "main"])
    assert len(leaves(rollout.calls)) == 2


@pytest.mark.parametrize("harness", ["claude-code", pytest.param("opencode", marks=pytest.mark.long)])
async def test_through_a_compaction(attempt, harness):
    work = [shell_call(harness, f"seq {n} 700") for n in range(3)] + [shell_call(harness, "touch done"), "Done."]
    first = (await attempt(ScriptedEngine("Done."), harness, profile="small")).calls[0].length
    summaries = []

    def reply(prompt):
        summaries.append(
            "summar" in prompt.rpartition("<|im_start|>user")[2].replace(SUMMARY, "").lower()
            and SUMMARY[9:40] not in prompt
        )
        return SUMMARY if summaries[-1] else work.pop(0)

    rollout = await attempt(ScriptedEngine(reply), harness, first + 8000, profile="small")
    assert rollout.score == 1 and summaries.count(True) == 1
    assert labels(rollout) == ["summary" if summary else "main" for summary in summaries]


def cutting(number, when, seen):
    """Break the connection of one request, before or after the proxy has sent the reply."""

    def wrap(app):
        async def application(scope, receive, send):
            seen.extend([scope] * scope.get("path", "").startswith("/v1"))
            if len(seen) != number or seen[-1] is not scope:
                return await app(scope, receive, send)
            lost, asked = asyncio.Event(), []

            async def receive_until_lost():
                if asked and not asked[-1].get("more_body"):
                    await lost.wait()
                    return {"type": "http.disconnect"}
                asked.append(await receive())
                return asked[-1]

            async def send_only_the_opening(message):
                if message["type"] == "http.response.start" or message["more_body"]:
                    await send(message)
                    if when == "before":
                        lost.set()

            await app(scope, receive_until_lost, send_only_the_opening)  # The server drops an unfinished response.

        return application

    return wrap


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("harness", ["claude-code", pytest.param("codex", marks=pytest.mark.long)])
async def test_a_stream_cut_and_retried(attempt, harness, when):
    engine = ScriptedEngine(shell_call(harness, "ls"), shell_call(harness, "touch done"), "Done.", delay_s=0.2)
    requests = []
    rollout = await attempt(engine, harness, profile="small", through=cutting(2, when, requests))
    assert (rollout.score, labels(rollout), len(leaves(rollout.calls))) == (1, ["main"] * 3, 1)
    assert len(requests) == 4


@pytest.mark.long
async def test_openclaw_asks_anew_after_a_cut_so_the_lost_reply_is_abandoned(attempt):
    engine = ScriptedEngine("Lost.", shell_call("openclaw", "touch done"), "Done.", delay_s=0.2)
    rollout = await attempt(engine, "openclaw", profile="small", through=cutting(1, "before", []))
    assert (rollout.score, labels(rollout)) == (1, ["abandoned", "main", "main"])


async def test_rollouts_and_tasks_share_claude_codes_preamble_in_the_forest(attempt):
    prompts = ["Do it: 1", "Do it: 1", "Do it: 2"]
    one, twin, other = [await attempt(ScriptedEngine(f"{n}."), prompt=prompt) for n, prompt in enumerate(prompts)]
    context, shared = one.calls[0].added, common_prefix(one.tokens(0), other.tokens(0))
    assert len(context) > 10_000 and len(build_forest([one, twin]).tokens) == len(context) + 4
    assert text_of(context[:shared]).endswith("Do it: ")
    assert len(build_forest([one, other]).tokens) == 2 * (len(context) + 2) - shared
