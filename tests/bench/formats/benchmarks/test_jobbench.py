import pytest

from clawtree.bench.tasks.sources import load_tasks
from tests.bench.formats.samples import jobbench, refusal, write


def test_the_agent_gets_only_the_task_folder_and_rubrics_are_all_or_nothing(tmp_path):
    write(jobbench(tmp_path / "clerk/task1"), {"files_required_to_search/found.txt": "a"})
    jobbench(tmp_path / "lawyer/task1", {"evaluation_rubrics": [{"rubric": "Cites", "criterion": "Names a case"}]})
    clerk, lawyer = tasks = load_tasks(str(tmp_path))
    assert (clerk.id, tasks.about(1).category, list(tasks.needs)) == ("clerk/task1", "lawyer", ["judge"])
    assert (set(clerk.files), clerk.checker) == ({"TASK_INSTRUCTIONS.txt", "a.bin"}, None)
    assert clerk.prompt.startswith("Add 世界.\n")
    assert [(line.text, line.weight, list(line.levels)) for line in (*clerk.rubric, *lawyer.rubric)] == [
        ("Sums\n- Has a total\n- Is 12", 3, [0, 1]),
        ("Tone", 1, [0, 1]),
        ("Cites\n- Names a case", 1, [0, 1]),
    ]
    assert (clerk.environment.wants_network, lawyer.environment.wants_network) == (True, False)


@pytest.mark.parametrize(
    ("rubrics", "message"),
    [
        ({"rubrics": []}, "has no `rubrics`"),
        ({"rubrics": [{"weight": 1}]}, "rubric 1 has no `rubric`"),
        ({"rubrics": [{"rubric": "a", "weight": -1}]}, "`weight` is -1"),
        ("{\n,", "RUBRICS.json, line 2: this is not JSON"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, rubrics, message):
    assert message in refusal(jobbench(tmp_path, rubrics))
