import json
import shutil

import pytest

from clawtree.bench.scoring.settings import VerifierSettings
from clawtree.bench.tasks.sources import load_tasks
from clawtree.bench.tasks.task import Answer, Trigger
from clawtree.core.errors import InputError
from clawtree.core.sandboxing import File
from clawtree.jobs.plan.scoring import require_scorable
from tests.support.dynamic import FIXTURES, dynamic_task, fixture_task, write_dynamic


def event(name="a", **fields):
    return {"id": name, "message": "Hi."} | fields


def test_version_2_opens():
    greeting, orders = fixture_task("greeting"), fixture_task("orders")
    late, largest = orders.events
    assert (late.id, late.when, late.files) == (
        "late-order",
        Trigger(exists="total.txt"),
        {"orders.txt": File(b"3\n4\n10\n")},
    )
    assert (largest.when, largest.after, list(largest.checker.files)) == (None, ("late-order",), ["reward.sh"])
    assert orders.files == {"orders.txt": File(b"3\n4\n")}
    assert greeting.user.answers == (Answer(("name", "who"), "She is called Imke."),)


def test_a_bom_line_ends_and_letter_case_change_nothing(tmp_path):
    task = shutil.copytree(FIXTURES / "orders", tmp_path / "orders")
    for path in [task / "data_entry.json", *task.rglob("*.sh")]:
        text = path.read_text().replace("\n", "\r\n")
        for word in ('"events"', '"when"', '"exists"', '"id": "late-order"', '["late-order"]'):
            text = text.replace(word, word.upper())
        path.write_text(f"\ufeff{text}", newline="")
    (task / "events/largest").rename(task / "events/Largest")
    (task / "events").rename(task / "Events")
    assert load_tasks(str(task))[0] == fixture_task("orders")


def test_an_events_files_go_where_the_tasks_do(tmp_path):
    task = dynamic_task(tmp_path, {"events/a/input_files/n": "1"}, events=[{"id": "a"}], input_mount_dir="in")
    assert task.events[0].files == {"in/n": File(b"1")}


def test_version_1_may_use_the_name_for_other_things(tmp_path):
    assert not dynamic_task(tmp_path, format_version=1, events=[{"id": 1, "title": "Lunch"}]).dynamic


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"events": [event(after="b"), event("b", after=["a"])]}, "cycle, a after b after a"),
        ({"events": [event(after="a")]}, "cycle, a after a"),
        ({"events": [event("late"), event(after="lat")]}, "after lat, which is no event; did you mean late"),
        ({"events": [event(), event("A")]}, "two events have the id a"),
        ({"events": [event("../a")]}, "cannot be an event's id"),
        ({"events": [{"id": "a"}]}, "does nothing"),
        ({"events": [event(mesage="x")]}, "`mesage`; did you mean `message`"),
        ({"events": [event(when={"turns": 2})]}, "did you mean `turn`"),
        ({"events": [event(when={"turn": 1.5})]}, "whole number"),
        ({"events": [event(when=3)]}, "must be an object"),
        ({"events": [event(when={"contains": "x"})]}, "needs a file"),
        ({"events": [event(when={"exists": "/etc/passwd"})]}, "is outside"),
        ({"events": [event(remove=["a/../.."])]}, "is outside"),
        ({"events": [event(remove=".")]}, "whole workspace"),
        ({"events": [event(optional=True)]}, "would never fire"),
        ({"events": [event(drops=["rubric/tone"])]}, "drops rubric/tone, which the task does not have"),
        ({"events": [event()], "format_version": 1}, 'add "format_version": 2'),
        ({"files": {"events/b/input_files/n": ""}, "events": [event()]}, "events/b belongs to no event"),
        ({"files": {"events/a/inputs/n": ""}, "events": [event()]}, "did you mean input_files/"),
        ({"files": {"events/a/reward/test.sh": ""}, "events": [event()]}, "has no reward.sh or check.py"),
        ({"simulated_user": {"brief": "x"}, "format_version": 1}, 'add "format_version": 2'),
        ({"simulated_user": {}}, "has nothing to say"),
        ({"simulated_user": {"answers": [{"say": "x"}]}}, "answer 1 has no `match`"),
        ({"simulated_user": {"answers": [{"match": "who", "say": "x"}], "questions": ["Why?"]}}, "no answer to 'Why"),
    ],
)
def test_a_bad_task_is_refused_with_its_file_and_the_cause(tmp_path, entry, message):
    with pytest.raises(InputError, match=message) as refusal:
        dynamic_task(tmp_path, **entry)
    assert str(tmp_path) in str(refusal.value)


def test_a_single_file_cannot_be_dynamic(tmp_path):
    entry = {"format_version": 2, "prompt": "Do it.", "hook_code": "echo 0", "events": [event()]}
    (tmp_path / "a.jsonl").write_text(json.dumps(entry))
    with pytest.raises(InputError, match="write it as a folder"):
        load_tasks(str(tmp_path))


def test_a_brief_needs_a_model_only_for_agents(tmp_path):
    tasks = load_tasks(str(write_dynamic(tmp_path, simulated_user={"brief": "x"})))
    require_scorable(VerifierSettings(), tasks, with_agents=False)
    require_scorable(VerifierSettings(judge="http://localhost:1"), tasks)
    with pytest.raises(InputError, match=r"add verifier\.user=URL"):
        require_scorable(VerifierSettings(), tasks)
