"""Reading what a model wrote."""

import pytest

from clawtree.core.errors import InputError
from clawtree.synth.generators.static import StaticDraft
from clawtree.synth.replies import find_object
from tests.synth.scripted import CHECKER, RULE, SOLUTION

DRAFT = StaticDraft("Do it.", {"a.txt": "1"}, True, CHECKER, SOLUTION)


@pytest.mark.parametrize(
    "reply",
    [
        'Sure {thing}! {"Prompt": "a\nb", "files": {}} Or {"prompt": "less"}?',
        '<think>{"prompt": "no", "files": {}}</think>```json\n{"prompt": "a\\nb", "files": {}, "extra": 1}\n```',
        'Maybe {"prompt": "no", "files": {}, "checker": "no"}.</think>\n{"prompt": "a\\nb", "files": {}}',
        '{"prompt": "a\\nb", "files": {}, "extra": "Remove each </think> tag."}',
        'As in {"prompt": TEXT}: {"prompt": "first", "files": {}} No: {"prompt": "a\\nb", "files": {}}',
    ],
)
def test_the_object_is_found_among_prose(reply):
    assert find_object(reply, ["prompt", "files", "checker"]) == {"prompt": "a\nb", "files": {}}


@pytest.mark.parametrize(
    "reply",
    ["", '{"files": {"a.json": {"prompt": "inner"}}, "b": "cut', '{"a":' * 100_000, '<think>{"prompt": "x"}, or'],
    ids=len,
)
def test_a_reply_without_a_whole_object_is_refused(reply):
    with pytest.raises(InputError, match="no valid JSON object"):
        find_object(reply, ["prompt"])


@pytest.mark.parametrize(
    "path",
    [
        "../x",
        "/etc/x",
        "a/../../x",
        "reward/check.py",
        "a/.GIT/config",
        "a\nb",
        "a\0",
        "~/x",
        ".",
        "a/",
        "x/" * 200 + "y",
    ],
    ids=len,
)
def test_a_path_that_could_do_harm_is_refused(path):
    with pytest.raises(InputError):
        DRAFT.revised({"files": {path: "x"}})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"files": {"a": "", "a/b": ""}}, "both a file and the folder"),
        ({"files": {"a": "", "./a": ""}}, "the same path"),
        ({"files": {"a": "x" * 200_000, "b": "x" * 200_000}}, "the limit is"),
        ({"files": {str(number): "" for number in range(41)}}, "the limit is"),
        ({"files": {"a.csv": [1]}}, "one string"),
        ({"checker": "x = 1\ndef ("}, "on its line 2"),
        ({"checker": "-" * 60_000 + "1"}, "nested too deeply"),
        ({"solution": "python3 /solution/own.py"}, "stand alone"),
        ({"rubric": [RULE, RULE]}, "the same name"),
        ({"rubric": [RULE | {"scores": {"1": "Good."}}]}, "must describe"),
        ({"rubric": [RULE | {"scores": RULE["scores"] | {"5": "Superb."}}]}, "from 0 to 1"),
    ],
)
def test_a_malformed_part_is_explained(changes, message):
    with pytest.raises(InputError, match=message):
        DRAFT.revised(changes)


def test_harmless_slips_cost_no_repair():
    files = {"/root/.openclaw/workspace/a.json": {"n": 1}, "b": "\ud83d"}
    draft = DRAFT.revised({"files": files, "solution": "```bash\r\necho\r\n```"})
    assert (draft.files, draft.solution) == ({"a.json": '{\n  "n": 1\n}\n', "b": "?"}, "echo\n")
