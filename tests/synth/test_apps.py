import asyncio
import json

import pytest

from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.errors import InputError
from tests.support.evaluations import score_run
from tests.support.paths import FIXTURES
from tests.synth.scripted import chatty, running_endpoint

FIXTURE = FIXTURES / "app-v1/lamps"
PAGE = (FIXTURE / "index.html").read_text()
SOLUTIONS = json.loads((FIXTURE / "oracle.json").read_text())["solutions"]
HALL, WATTS = (
    task | {"solution": SOLUTIONS[task["id"]]} for task in json.loads((FIXTURE / "tasks.json").read_text())["tasks"]
)
WRONG_TAP = HALL | {"solution": [{"action": "tap", "id": "desk"}]}
CASES = {
    "sound": (PAGE, [HALL, WATTS]),
    "idle": (PAGE, [HALL | {"goal": [{"path": "lamps[0].on", "op": "eq", "value": False}]}]),
    "unsolved": (PAGE, [WRONG_TAP]),
    "sticky": (PAGE.replace("state = first()", "state ??= first()"), [HALL]),
}


def writer(cases, repairs=(), flawed=None):
    """The scripted model gives the same tasks again if it has no `repairs`."""
    repairs = list(repairs)

    def reply(request):
        text = request["messages"][0]["content"]
        step = text.split()[1]
        if step == "Diagnose":
            return chatty({"weaknesses": ["Confirming a dialog"]})
        name = next((name for name in cases if f"case-{name}" in text), next(iter(cases)))
        page, tasks = cases[name]
        if step == "Repair" and repairs:
            return chatty(repairs.pop(0))
        answers = {"Write": {"name": name, "html": f"{page}<!-- case-{name} -->"}, "Review": {"flawed": flawed or {}}}
        return chatty(answers.get(step, {"tasks": tasks}))

    return reply


@pytest.mark.slow
def test_the_sound_app_is_kept_and_three_unsound_ones_are_rejected(synth):
    words = [word for name in CASES for word in ("--app", f"case-{name}")]
    with running_endpoint(writer(CASES)) as server:
        code, summary = synth(server, *words)
        assert (code, summary["drafts"], summary["kept"], summary["material"]) == (0, 4, 1, {"tasks_kept": 2})
        assert sorted((each["stage"], each["detail"]) for each in summary["rejected"]) == [
            ("audit", "hall-on: after a reset: the goal is still met after a reset"),
            ("audit", "hall-on: at the start: the task's goal is met at the start"),
            ("audit", "hall-on: solved: the solution scores 0: changed lamps.desk.on"),
        ]
        asked = len(server.requests)
        assert synth(server, *words) == (0, summary) and len(server.requests) == asked
        with pytest.raises(InputError, match="cannot hold both"):
            synth(server, "--drafts", "1")
    assert [task.prompt for task in load_tasks("out")] == [HALL["instruction"], WATTS["instruction"]]


@pytest.mark.slow
def test_an_app_is_repaired_and_resumed_and_loses_only_its_bad_tasks(synth):
    near_duplicate = HALL | {"id": "twin"}
    unreadable = HALL | {"id": "odd", "goal": [{"op": "resembles"}]}
    broken = PAGE.replace("getState:", "getTheState:")
    cases = {"a": (broken, [WRONG_TAP, WATTS, near_duplicate, unreadable])}
    script = writer(cases, [{"html": PAGE}, {"tasks": [HALL]}, {"tasks": [WRONG_TAP]}], {"watts": "it is ambiguous"})
    outages = [(402, "no credit")]

    def reply(request):
        reviews = request["messages"][0]["content"].startswith("# Review")
        return outages.pop() if reviews and outages else script(request)

    with running_endpoint(reply) as server:
        code, summary = synth(server, "--app", "lamps")
        assert (code, summary["unfinished"], summary["rejected"]) == (1, 1, [])
        code, summary = synth(server, "--app", "lamps")
    assert (code, summary["kept_by_repairs"], len(server.answered)) == (0, [0, 0, 0, 1], 6)
    assert "getState is not a function" in server.answered[1]["messages"][0]["content"]
    lost = {f"tasks_lost_at_{stage}": 1 for stage in ("audit", "review", "duplicates")}
    assert summary["material"] == {"tasks_kept": 1, **lost}
    assert [task.device.setup["solution"] for task in load_tasks("out")] == [HALL["solution"]]


@pytest.mark.slow
def test_a_task_that_allows_harm_to_a_whole_list_is_rejected(synth):
    with running_endpoint(writer({"a": (PAGE, [HALL | {"changes": ["lamps"], "misses": []}])})) as server:
        (rejected,) = synth(server, "--app", "lamps")[1]["rejected"]
    assert "`lamps` in `changes` allows harm" in rejected["detail"]


def test_failures_steer_the_next_batch_and_stay_out_of_it(synth):
    fare, cancel = list(load_tasks("apps:trains", limit=4))[2:]
    copied = WATTS | {"instruction": fare.prompt}
    with running_endpoint(writer({"a": (PAGE, [HALL, copied])})) as server:
        words = ["tasks=apps:trains", "tasks.limit=4", f"endpoint={server.url}", "run.dir=scored"]
        asyncio.run(score_run("eval", words, lambda assignment: float(assignment.task.id != cancel.id)))
        code, summary = synth(server, "--failures", "scored")
    diagnosis, app, tasks, _ = (request["messages"][0]["content"] for request in server.answered)
    assert cancel.prompt in diagnosis and fare.prompt not in diagnosis
    assert all("Confirming a dialog" in text and cancel.prompt not in text for text in (app, tasks))
    assert (code, summary["material"]) == (0, {"tasks_kept": 1, "tasks_lost_at_overlap": 1})
