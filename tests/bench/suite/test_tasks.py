import ast
import pickle
import re
from collections import Counter

import pytest

from clawtree.bench.suite.brief import read_brief
from clawtree.bench.suite.tasks import CATEGORIES, DIFFICULTIES, FAMILIES, VERSION, BenchTasks
from tests.support.paths import ROOT

HELDOUT = BenchTasks("heldout")


def test_the_held_out_set_is_balanced_in_every_prefix():
    cases = [HELDOUT.case(index) for index in range(len(HELDOUT))]
    assert len({case.id for case in cases}) == len({case.prompt for case in cases}) == 200
    assert len({(case.family, case.difficulty) for case in cases}) == 3 * len(FAMILIES) == 90
    for limit in range(1, 201):
        for kinds, field in ((CATEGORIES.values(), "category"), (DIFFICULTIES, "difficulty")):
            counts = Counter(getattr(case, field) for case in cases[:limit])
            assert max(counts.values()) - min(counts[kind] for kind in kinds) <= 1


def test_a_limit_ends_the_set():
    assert [task.id for task in BenchTasks("heldout", limit=2)] == [HELDOUT.about(0).id, HELDOUT.about(1).id]
    assert len(BenchTasks("heldout", limit=999)) == 200
    assert len(BenchTasks("train")) == 100_000


def test_the_seed_changes_training_tasks_only():
    assert BenchTasks("heldout", 1)[0] == BenchTasks("heldout", 2)[0]
    first, second = BenchTasks("train", 1), BenchTasks("train", 2)
    assert first[99_990] == pickle.loads(pickle.dumps(first))[99_990]
    assert first[0].files != second[0].files
    assert first[0].id != second[0].id


def test_no_training_prompt_names_a_held_out_firm():
    def firms(tasks):
        return {re.search(r"(?:from|at) (\w+ \w+)", tasks.about(index).prompt)[1] for index in range(len(tasks))}

    assert not firms(HELDOUT) & firms(BenchTasks("train", 0, 5000))


def test_about_agrees_with_the_task_and_builds_no_data(monkeypatch):
    task = HELDOUT[7]
    monkeypatch.delattr(HELDOUT.case(7).module, "build")
    about = HELDOUT.about(7)
    assert (about.id, about.prompt, about.category) == (task.id, task.prompt, task.metadata["category"])


def test_a_brief_states_the_rules_of_its_level():
    brief = "Do it\nfor $who.\n\n- [1 a] First\n  rule.\n- [=2] Only.\n- [3 b] Last.\n\n[2] Also this."
    template, rules = read_brief(brief, 1)
    assert (template.substitute(who="me"), rules) == ("Do it for me.\n\n- First rule.", {"a": True, "b": False})
    assert read_brief(brief, 2)[0].template.endswith("- First rule.\n- Only.\n\nAlso this.")
    assert read_brief(brief, 3)[0].template.endswith("- First rule.\n- Last.\n\nAlso this.")


@pytest.mark.parametrize("place", range(len(FAMILIES)), ids=FAMILIES)
def test_harder_tasks_have_more_rules(place):
    cases = (HELDOUT.case(place + turn * len(FAMILIES)) for turn in range(3))
    rules = {case.difficulty: set(case.rules) for case in cases}
    assert len(rules["easy"]) >= 3
    assert rules["easy"] < rules["medium"] < rules["hard"]


def test_the_files_keep_to_python_3_9():
    for path in (ROOT / "bench/suite").rglob("*.py"):
        ast.parse(path.read_text(), feature_version=(3, 9))


def test_the_manual_lists_every_family_and_the_version():
    manual = (ROOT / "docs/shipped-tasks.md").read_text()
    table = "\n".join(line for line in manual.splitlines() if line.startswith("|"))
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(FAMILIES)
    assert f"version {VERSION}" in manual
