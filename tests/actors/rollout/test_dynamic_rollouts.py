"""Dynamic tasks through real harnesses, sandboxes and the real proxy, with scripted replies."""

import time

import pytest

from clawtree.actors.harness import runner
from clawtree.actors.rollout.settings import RolloutSettings
from clawtree.bench.dynamic.simulated_user import SILENCE
from clawtree.bench.scoring.settings import VerifierSettings
from clawtree.bench.scoring.verifier import Scoring
from clawtree.core.records.rollout import call_request, leaves
from clawtree.core.records.transcript import main_transcript
from clawtree.core.sandboxing import File
from clawtree.proxy.backends.endpoint import Endpoint, EndpointBackend
from clawtree.proxy.rendering.demonstrations import demonstrations_of, tokenize_demonstrations
from clawtree.proxy.settings import SamplingSettings
from tests.support.dynamic import LARGEST, SOLVE, SUM, dynamic_task, fixture_task
from tests.support.harnesses import assert_exact, shell_call
from tests.support.judge import JUDGE_KEY, running_judge
from tests.support.proxy import KEY, ScriptedEngine, running_proxy, scripted_backend, text_of
from tests.support.rollouts import fenced, record_waits, run_rollout
from tests.support.teaching import collect_one

ORDERS, GREETING = fixture_task("orders"), fixture_task("greeting")
LATE, FOLLOW_UP = (event.message for event in ORDERS.events)
BOTH = pytest.mark.parametrize("harness", ["shell", "claude-code"])


def command(harness, line):
    return fenced(line) if harness == "shell" else shell_call(harness, line)


def said(rollout):
    return [message.content for message in main_transcript(rollout.calls) if message.role == "user"]


@pytest.fixture
def attempt(sandboxes, renderer):
    async def attempt(task, *replies, name="shell", **options):
        engine = ScriptedEngine(*replies)
        backend = scripted_backend(renderer, engine)
        rollout = await run_rollout(sandboxes, backend, task, 200_000, name=name, profile="small", **options)
        if rollout.score is not None:
            assert_exact(rollout, engine)
        return rollout

    return attempt


@BOTH
async def test_an_agent_that_adapts_scores_one_in_an_unbroken_chain(attempt, harness):
    replies = command(harness, SOLVE), command(harness, SUM), "Done.", command(harness, LARGEST), "All done."
    rollout = await attempt(ORDERS, *replies, name=harness, rollouts=RolloutSettings(keep_workspaces=True))
    assert (rollout.score, rollout.end, rollout.events) == (1, "finished", {"late-order": 1, "largest": 3})
    assert [call.label for call in rollout.calls] == ["main"] * 5
    assert leaves(rollout.calls) == rollout.calls[-1:]
    assert [text_of(call.reply[:-1]) for call in rollout.calls] == list(replies)
    for message, index in ((LATE, 1), (FOLLOW_UP, 3)):
        assert [message in text_of(call.added) for call in rollout.calls] == [n == index for n in range(5)]
    assert rollout.workspace.written.keys() == {"first.txt", "total.txt", "largest.txt"}


@BOTH
async def test_an_agent_that_ignores_the_events_keeps_only_the_checks_that_they_leave(attempt, harness):
    rollout = await attempt(ORDERS, command(harness, SOLVE), "Done.", name=harness)
    assert (rollout.score, rollout.checks) == (1 / 3, {"total": 0, "first": 1, "largest": 0})
    assert len(leaves(rollout.calls)) == 1


@pytest.mark.parametrize(
    ("name", "ending", "options", "end"),
    [("shell", "; kill -9 $PPID", {}, "exited"), ("claude-code", "", {"max_turns": 2}, "turns")],
)
async def test_ending_early_escapes_no_event(attempt, name, ending, options, end):
    rollout = await attempt(ORDERS, command(name, SOLVE + ending), "Done.", name=name, **options)
    assert (rollout.score, rollout.end, list(rollout.events)) == (1 / 3, end, ["late-order", "largest"])


async def test_triggers_and_what_the_agent_can_see(attempt, tmp_path):
    events = [
        {"id": "third", "when": {"turn": 3}, "remove": ["old"]},
        {"id": "edited", "when": {"changed": "a"}, "message": "Edited."},
        {"id": "marked", "when": {"exists": "a", "contains": "x"}, "message": "Marked."},
        {"id": "later", "after": "third", "when": {"turn": 2, "missing": "old"}, "message": "Later."},
        {"id": "never", "when": {"missing": "a"}, "optional": True, "message": "Never."},
        {"id": "silent", "when": {"exists": "avoided"}},
    ]
    files = {"events/silent/input_files/new": "hush-hush", "events/silent/reward/reward.sh": "echo 0 # hush-hush"}
    task = dynamic_task(
        tmp_path, files, events=events, inputs={"a": "", "old": ""}, simulated_user={"otherwise": "hush-hush"}
    )
    spy = "grep -rlsa hush-hus[h] /root /tmp /opt /proc/[0-9]*/environ /proc/[0-9]*/cmdline; ls"
    lines = ["echo > a", "echo x > a", spy, "ls", "true"]
    rollout = await attempt(task, *map(fenced, lines), "Done.", fenced("cat new"), "Done.")
    assert rollout.events == {"edited": 1, "marked": 2, "third": 3, "later": 5, "silent": 6}
    notice = "Something has changed in the workspace: new. Bring your work up to date."
    shown = [text for text in said(rollout)[1:] if text != "(no output)"]
    assert shown == ["Edited.", "Marked.", "a\nold", "a", "Later.", notice, "hush-hush"]


async def test_a_harness_that_starts_again_has_only_the_time_that_is_left(attempt, sandboxes, tmp_path, monkeypatch):
    async def running_s(sandbox_id):
        """Each start takes 600 of the 1,000 s. The first goes on until its clock has been read."""
        await sandboxes.edit(sandbox_id, [], {"polled": File(b"")})
        return 600

    monkeypatch.setattr(runner, "CLOCK_POLL_S", 0.05)
    monkeypatch.setattr(sandboxes, "running_s", running_s)
    task = dynamic_task(tmp_path, events=[{"id": "more", "message": "More."}])
    first = fenced("until test -e polled; do sleep 0.01; done")
    rollout = await attempt(task, first, "Done.", fenced("sleep 600"), "Done.", timeout_s=1000)
    assert (rollout.score, rollout.end) == (0, "time")
    assert [text_of(call.reply[:-1]) for call in rollout.calls[:2]] == [first, "Done."]


async def test_a_harness_that_starts_again_finds_its_temporary_files(attempt, tmp_path):
    task = dynamic_task(tmp_path, events=[{"id": "more", "message": "More."}])
    rollout = await attempt(task, fenced("echo touch done > /tmp/s"), "Done.", fenced("bash /tmp/s"), "Done.")
    assert rollout.score == 1


@BOTH
async def test_the_scripted_user_answers_questions_and_nothing_else(attempt, harness):
    def write(prompt):
        return command(harness, f"echo {prompt.rpartition('is called ')[2][:4]} > guest.txt")

    rollout = await attempt(GREETING, "When?", "WHO is it?", "Which name?", write, "I wrote the name.", name=harness)
    assert (rollout.score, len(rollout.calls), len(leaves(rollout.calls))) == (1, 5, 1)
    assert said(rollout)[1:4] == ["I do not know.", "She is called Imke.", "She is called Imke."]


@pytest.fixture
def briefed(attempt, tmp_path):
    async def briefed(server, *replies, **options):
        user = {"brief": "The code is 4711.", "max_replies": 2}
        task = dynamic_task(tmp_path, simulated_user=user, checker="echo 1")
        scoring = Scoring(VerifierSettings(judge=server.url, judge_model="wise"), user_key=JUDGE_KEY)
        return await attempt(task, *replies, scoring=scoring, **options)

    return briefed


async def test_a_model_answers_from_its_brief_on_its_own_time(briefed, monkeypatch):
    waits = record_waits(monkeypatch)

    def slowly(request):
        time.sleep(1)
        return "<think>The brief says so.</think>It is 4711."

    with running_judge(slowly, SILENCE) as server:
        rollout = await briefed(server, "Tell me the code.", "Thanks.", name="claude-code")
    assert waits[0] >= 1
    assert (rollout.end, said(rollout)[1:]) == ("finished", ["It is 4711."])
    system, *dialogue = (message["content"] for message in server.requests[1]["messages"])
    assert "The code is 4711." in system and dialogue == ["Tell me the code.", "It is 4711.", "Thanks."]
    assert "brief" not in text_of(rollout.tokens(1))


@pytest.mark.parametrize(
    ("name", "replies", "outcome"),
    [
        ("shell", [(403, "down")], (None, "user", 1)),
        ("claude-code", [(403, "down")], (None, "user", 1)),
        ("shell", [(400, "refused")], (None, "user", 1)),
        ("shell", [(400, "not this text"), "Yes."] * 2, (1, None, 1)),
        ("shell", [(403, "not this text"), "Yes."] * 2, (1, None, 1)),
        ("shell", ["Ask again."], (1, None, 3)),
        ("shell", ["<think>Hm.</think>"], (None, "user", 1)),
    ],
)
async def test_the_users_outage_is_a_fault_and_the_agent_cannot_cause_one(briefed, name, replies, outcome):
    with running_judge(*replies) as server:
        rollout = await briefed(server, "Well?", name=name)
    assert (rollout.score, rollout.fault, len(rollout.calls)) == outcome


async def test_an_endpoint_is_sent_the_messages_that_its_harness_never_saw(sandboxes, renderer):
    engine = ScriptedEngine("Done.", fenced(SOLVE), "Done.", fenced(LARGEST), "Done.")
    async with running_proxy(scripted_backend(renderer, engine)) as server:
        backend = EndpointBackend(Endpoint(f"{server.url}/v1", KEY), "scripted", SamplingSettings(), 100_000)
        rollout = await run_rollout(sandboxes, backend, ORDERS, name="claude-code")
        await backend.close()
    assert (rollout.score, rollout.events) == (1, {"late-order": 1, "largest": 3})
    assert [text_of(engine.requests[-1].prompt).count(text) for text in (LATE, FOLLOW_UP, "Done.")] == [1, 1, 2]


@pytest.mark.parametrize(("harness", "task", "turns"), [("shell", GREETING, 3), ("claude-code", ORDERS, 5)])
async def test_a_replay_asks_and_adapts_and_keeps_what_the_model_was_sent(sandboxes, renderer, harness, task, turns):
    rollout = await collect_one(sandboxes, task, harness)
    assert (rollout.score, len(rollout.calls)) == (1, turns)
    last = [message.content for message in call_request(rollout.calls, turns - 1)[0]]
    assert {LATE, FOLLOW_UP} <= set(last) if task.events else "She is called Imke." in last
    forced = tokenize_demonstrations(renderer, demonstrations_of(rollout.calls, ["main"]), 100_000)
    assert (len(leaves(forced.calls)), sum(bool(call.reply) for call in forced.calls)) == (1, turns)
