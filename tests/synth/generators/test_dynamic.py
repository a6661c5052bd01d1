import json
from pathlib import Path

from clawtree.bench.tasks.sources import load_tasks
from tests.support.rollouts import write_task
from tests.synth.scripted import CASES, CHECKER, RULE, SOLUTION, SOUND, chatty, running_endpoint

EVENT = {
    "id": "Late",
    "when": {"exists": "total.txt"},
    "message": "One more figure came in.",
    "files": {"data.txt": "7\n4100\n230\n1000\n"},
    "checker": CHECKER,
    "solution": SOLUTION,
}


def add_static(name, solution=SOLUTION, **fields):
    folder = write_task(
        Path("static", name), "python3 reward/check.py", CASES[name].files, user_query=CASES[name].prompt, **fields
    )
    (folder / "reward/check.py").write_text(CHECKER)
    (folder / "reward/inputs").mkdir()
    (folder / "reward/inputs/data.txt").write_text(CASES[name].files["data.txt"])
    if solution:
        (folder / "solution").mkdir()
        (folder / "solution/solve.sh").write_text(solution)


def test_a_static_task_gets_events_that_cannot_be_ignored(synth):
    add_static("good")
    add_static("unsolvable", solution="true")
    add_static("known", solution=None)
    unknown_trigger = EVENT | {"when": {"moon": "full"}}
    idle = EVENT | {"files": {}}
    replies = iter([{"events": [unknown_trigger]}, {"events": [idle]}, {"events": [EVENT]}, SOUND])
    with running_endpoint(lambda request: chatty(next(replies))) as server:
        code, summary = synth(server, "--dynamic", "static")

    assert (code, summary["kept_by_repairs"]) == (0, [0, 0, 1, 0])
    assert summary["material"] == {"tasks": 3, "usable": 2, "no_solution": 1, "already_dynamic": 0, "unsupported": 0}
    assert [(each["id"][:-9], each["stage"]) for each in summary["rejected"]] == [("dynamic-unsolvable", "audit")]
    texts = [request["messages"][0]["content"] for request in server.requests]
    assert "- invalid: data_entry.json" in texts[1] and "- event_ignorable" in texts[2]
    assert not any(CASES["unsolvable"].story in text for text in texts)
    task = load_tasks("out")[0]
    (event,) = task.events
    assert (task.id[:-9], task.prompt, task.metadata["synthesis"]["source"]) == (
        "dynamic-good",
        CASES["good"].prompt,
        "good",
    )
    assert (event.id, event.when.exists) == ("late", "total.txt")
    assert event.checker.files["inputs/data.txt"] == event.files["data.txt"]
    assert "events" not in json.loads(Path("static/good/data_entry.json").read_text())


def test_a_mended_source_is_tried_again_and_its_rubric_is_shown(synth):
    add_static("good", solution="true", rules=[RULE])
    replies = iter([{"events": [EVENT | {"drops": ["rubric/Plain"]}]}, SOUND])
    with running_endpoint(lambda request: chatty(next(replies))) as server:
        assert synth(server, "--dynamic", "static")[1]["kept"] == 0
        Path("static/good/solution/solve.sh").write_text(SOLUTION)
        assert synth(server, "--dynamic", "static")[1]["kept"] == 1
    assert ["It is cluttered." in request["messages"][0]["content"] for request in server.requests] == [True, True]


def test_each_event_follows_the_last_and_its_checker_sees_the_files_of_its_time(synth):
    add_static("good")
    largest = {
        "id": "largest",
        "message": "Put the largest of data.txt and more.txt in top.txt.",
        "files": {"more.txt": "9\n"},
        "checker": "import os\nprint(int(os.path.isfile('top.txt') and open('top.txt').read() == '4100\\n'))",
        "solution": "sort -n data.txt more.txt | tail -1 > top.txt",
    }
    replies = iter([{"events": [EVENT, largest]}, SOUND])
    with running_endpoint(lambda request: chatty(next(replies))) as server:
        assert synth(server, "--dynamic", "static")[1]["kept_by_repairs"] == [1, 0, 0, 0]
    first, second = load_tasks("out")[0].events
    assert (first.after, second.after) == ((), ("late",))
    assert "inputs/more.txt" in second.checker.files and "inputs/more.txt" not in first.checker.files
    assert second.checker.files["inputs/data.txt"] == first.files["data.txt"]
