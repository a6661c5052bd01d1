import random

import pytest

from clawtree.bench.inputs.request import read_request
from clawtree.bench.inputs.wording import is_english

DATA, NOTES, CONFIG, SCRIPT, TEST = INPUTS = [
    "input/sales.csv",
    "docs/My notes.md",
    "config/app.yaml",
    "tools/sum.py",
    "tests/test_sum.py",
]
NAMED = "You have input/sales.csv, docs/My notes.md, config/app.yaml and tools/sum.py, for out/report.md.\n"


def asked(request):
    return read_request(request, INPUTS, "/work")


@pytest.mark.parametrize(
    ("request_", "edited"),
    [
        ("Write the number of rows in input/sales.csv to out/sum.txt.", []),
        ("Fix /work/tools/sum.py, using input/sales.csv.", [SCRIPT]),
        ("Update the provided `app.yaml` and My notes.md.", [CONFIG, NOTES]),
        ("Update docs/My notes.md with the totals from input/sales.csv.", [NOTES]),
        ("In config/app.yaml, set the port to 80.", [CONFIG]),
        ("Look at docs/My notes.md. Then shorten it.", [NOTES]),
        ("Append the total to the end of docs/*.md.", [NOTES]),
        ("Sort input/sales.csv by date, in place.", [DATA]),
        ("Sort input/sales.csv by date.", []),
        ("Rewrite docs/My notes.md into out/final.md.", []),
        ("Files to modify:\n- config/app.yaml\n- tools/sum.py\nRead these:\n- input/sales.csv", [CONFIG, SCRIPT]),
        ("- config/app.yaml (to be updated)", [CONFIG]),
        ("Deliver the corrected config/app.yaml.", [CONFIG]),
        ("config/app.yaml should list the new host.", [CONFIG]),
        ("Make the tests pass.", [SCRIPT]),
        ("Fix the tests in tests/test_sum.py.", [TEST]),
        ("The totals are wrong. Please debug this.", [SCRIPT, CONFIG]),
        ("Improve the script. Do not change the interface of tools/sum.py.", [SCRIPT]),
        ("Fix the config and the script, but do not modify tools/sum.py.", [CONFIG]),
        ("Only change config/app.yaml; leave tools/ and tests/ untouched.", [CONFIG]),
        ("Do not edit input/sales.csv, and never delete docs/My notes.md.", []),
        ("Do not change any file, but update config/app.yaml if needed.", [CONFIG]),
    ],
)
def test_an_edit_is_read_from_the_wording(request_, edited):
    result = asked(NAMED + request_)
    assert (result.edited, result.removed) == (set(edited), set())


@pytest.mark.parametrize(
    ("request_", "removed"),
    [
        ("Delete input/sales.csv.", [DATA]),
        ("Rename sales.csv to old.csv.", [DATA]),
        ("Empty the folder docs.", [NOTES]),
        ("config/app.yaml must be deleted.", [CONFIG]),
    ],
)
def test_a_removal_is_read_from_the_wording(request_, removed):
    assert asked(NAMED + request_).removed == set(removed)


def test_a_request_with_no_other_result_may_edit_all_but_tests_unless_it_asks_a_question():
    assert asked("The port must be 8080.").edited == set(INPUTS) - {TEST}
    assert asked("How many rows has input/sales.csv?").edited == set()


def test_new_files_are_wanted_only_where_the_request_puts_them():
    assert not {"input", "docs"} & asked(NAMED).added_to
    assert "docs" in asked(NAMED + "Write docs/summary.md.").added_to
    assert "input" in asked(NAMED + "Split input/sales.csv by region, in the same folder.").added_to
    assert {"tools", "tests"} <= asked(NAMED + "Write tests for it.").added_to


def test_other_languages_are_told_from_english():
    assert all(map(is_english, ["Do it.", "Count lines in a.txt", "Translate the word \u732b into the file de.txt."]))
    assert not any(
        map(is_english, ["Sortiere die Datei a.txt", "Corrige le fichier", "\u4fee\u6539 a.txt \u6587\u4ef6"])
    )


def test_any_text_yields_only_the_tasks_own_inputs():
    draws = random.Random(0)
    words = [*INPUTS, "fix", "delete", "not", "it", "in place", "\0", "1", "*", "[", "{", "/", "..", ":\n-", ".", "and"]
    for _ in range(300):
        result = asked(draws.choice(["", " "]).join(draws.choices(words, k=20)))
        assert result.edited | result.removed <= set(INPUTS)
