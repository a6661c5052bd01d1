"""What events do to a score, to an audit and to a digest."""

import json
from dataclasses import replace

import pytest

from clawtree.bench.audit.auditor import Auditor
from clawtree.bench.dynamic.after_events import task_after
from clawtree.bench.scoring.settings import VerifierSettings
from clawtree.bench.scoring.verifier import Scoring, Verifier
from clawtree.bench.tasks.sources import load_tasks
from clawtree.bench.tasks.task import Solution
from clawtree.core.errors import Fault
from clawtree.jobs.plan.digests import task_digest
from tests.support.dynamic import FIXTURES, dynamic_task, fixture_task
from tests.support.judge import JUDGE_KEY, grades, running_judge

ORDERS = fixture_task("orders")
LATE, LARGEST = ORDERS.events


def prints(value):
    return f"echo '{json.dumps(value)}'"


@pytest.mark.parametrize(
    ("own", "event", "drops", "score"),
    [
        ({"a": 1, "b": 1}, prints({"b": 0, "c": 0.5}), [], 0.5),
        ({"a": 1, "b": 0}, prints({"reward": 0.5, "c": 0}), ["B"], 0.75),
        (1, prints({"a": 0}), [], 0.5),
        ({"reward": 0, "a": 1, "b": 1}, prints(1), [], 0.5),
        ({"reward": 0, "a": 1, "b": 0}, prints({"b": 1}), ["reward"], 1),
        ({"a": 1}, prints({"b": 1}) + "; exit 1", [], 0.5),
        ({"a": 1}, """grep -cF '"events": ["e"]' $OPENCLAW_REWARD_PAYLOAD""", [], 1),
    ],
)
async def test_an_event_changes_only_the_checks_that_it_names(sandboxes, tmp_path, own, event, drops, score):
    events = [{"id": "e", "message": "Hi.", "drops": drops}, {"id": "unfired", "message": "Hi."}]
    files = {"events/e/reward/reward.sh": event, "events/unfired/reward/reward.sh": prints({"a": 0})}
    task = task_after(dynamic_task(tmp_path, files, checker=prints(own), events=events), ["e"])
    box = await sandboxes.create(task.workdir, task.files)
    assert (await Verifier(sandboxes, Scoring()).score(box, task, [])).score == score


async def test_the_judge_gets_an_events_message_and_rules(sandboxes, tmp_path):
    rules = [{"name": name, "rule": f"Old {name}."} for name in ("Tone", "Length", "Facts")]
    event = {"id": "e", "message": "Be curt.", "rules": [{"name": "tone", "rule": "Curt."}], "drops": "rubric/length"}
    task = task_after(dynamic_task(tmp_path, checker="echo 1", rules=rules, events=[event], code_weight=0.5), ["e"])
    with running_judge(grades(1, 0)) as judge:
        scoring = Scoring(VerifierSettings(judge=judge.url, judge_model="wise"), judge_key=JUDGE_KEY)
        verdict = await Verifier(sandboxes, scoring).score(await sandboxes.create(task.workdir, {}), task, [])
    assert (verdict.score, verdict.checks) == (0.75, {"rubric/Facts": 1, "rubric/tone": 0})
    assert "Be curt." in str(judge.requests) and "Old Tone." not in str(judge.requests)


async def test_a_broken_checker_of_an_event_is_found_before_any_attempt(sandboxes, tmp_path):
    event = {"id": "e", "message": "Hi.", "optional": True, "when": {"exists": "rare"}}
    task = dynamic_task(tmp_path, {"events/e/reward/reward.sh": "exit 3"}, events=[event])
    with pytest.raises(Fault, match="for event e, the checker exited with 3"):
        await Verifier(sandboxes, Scoring()).control(task)
    assert list((await Auditor(sandboxes, Scoring(), 60).audit(task)).problems) == ["checker_error"]


@pytest.mark.parametrize(
    ("late", "problems", "ignoring"),
    [
        (LATE, {}, 0.5),
        (replace(LATE, checker=None, solution=None), {"event_ignorable": "ignores event late-order still"}, 1),
        (replace(LATE, solution=Solution(["false"])), {"solution_fails": "total; for event late-order, the"}, 0.5),
    ],
)
async def test_the_auditor_follows_and_ignores_each_event(sandboxes, late, problems, ignoring):
    findings = await Auditor(sandboxes, Scoring(), 60).audit(replace(ORDERS, events=[late, LARGEST]))
    assert findings.problems.keys() == problems.keys()
    assert all(words in findings.problems[name] for name, words in problems.items())
    assert findings.scores["ignoring/late-order"] == ignoring


async def test_the_auditor_finds_an_outdated_check_that_pays_for_ignoring_an_event(sandboxes, tmp_path):
    files = {
        "solution/solve.sh": "echo 3 > total",
        "events/e/solution/solve.sh": "echo 5 > total; echo e > report",
        "events/e/reward/reward.sh": f"grep -qx e report && {prints({'total': 1, 'report': 1})} || echo 0",
    }
    checker = f"grep -qx 3 total && {prints({'total': 1})} || {prints({'total': 0})}"
    user = {"otherwise": "No idea."}
    task = dynamic_task(tmp_path, files, checker=checker, events=[{"id": "e", "message": "Hi."}], simulated_user=user)
    findings = await Auditor(sandboxes, Scoring(), 60).audit(task)
    assert list(findings.problems) == ["event_ignorable"]
    assert "outdated check total (event e)" in findings.problems["event_ignorable"]
    assert "the simulated user was not audited" in findings.notes[0]


def test_a_digest_covers_events_and_stays_for_a_static_task():
    assert task_digest(load_tasks(str(FIXTURES.with_name("tasks-v1")))[0]) == "c52ce173be5a84272890fdf4c1e87974"
    changes = [{"message": "Other."}, {"when": None}, {"files": {}}, {"checker": None}, {"optional": True}, {}]
    digests = [task_digest(replace(ORDERS, events=[replace(LATE, **change), LARGEST])) for change in changes]
    assert len({*digests, task_digest(replace(ORDERS, user=fixture_task("greeting").user))}) == len(changes) + 1
    assert task_digest(replace(ORDERS, events=[replace(LATE, solution=None), LARGEST])) == task_digest(ORDERS)
