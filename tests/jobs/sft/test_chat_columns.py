"""Each column of a flat row is read, only describes the row, or is refused with a fix."""

import json

import pytest

from clawtree.api import InputError, load_settings
from clawtree.jobs.plan.plan import prepare
from clawtree.jobs.sft.chats import read_chats
from clawtree.jobs.sft.examples import load_examples

ASKED = {"question": "Which?", "answer": "B"}
LISTED = "Which?\nA. x\nB. y"
HI = {"role": "user", "content": "Which?"}
REPLY = {"role": "assistant", "content": "B"}
WILDCHAT = {"language": "English", "toxic": False, "redacted": False, "timestamp": 1, "turn_identifier": 7}


def read(folder, row, columns=None):
    """Return the prompt, the thinking and the reply."""
    path = folder / "a.jsonl"
    path.write_text(json.dumps(row))
    ((_, (example,)),) = read_chats(path, columns)
    return example.request.messages[-1].content, example.reply.reasoning, example.reply.content


@pytest.mark.parametrize(
    ("row", "prompt", "reply"),
    [
        (ASKED | {"choices": ["x", "y"]}, LISTED, "B"),
        (ASKED | {"options": {"A": "x", "B": "y"}}, LISTED, "B"),
        (ASKED | {"choices": {"label": ["A", "B"], "text": ["x", "y"]}}, LISTED, "B"),
        (ASKED | {"options": ["A)x", "B)y"]}, "Which?\nA)x\nB)y", "B"),
        (ASKED | {"options": [30, 40], "answer": 40}, "Which?\nA. 30\nB. 40", "40"),
        (ASKED | {"passage": "It is B.", "answer": True}, "Which?\nIt is B.", "true"),
        ({"instruction": "Double", "input": 0, "output": 0}, "Double\n0", "0"),
        (ASKED | {"id": 1, "source": "web", "Category": "c", "reward_score": 0.5, "notes": ""}, "Which?", "B"),
        (ASKED | {"original_question": "What?", "text": "### Which?\nB"}, "Which?", "B"),
        ({"conversation": [HI | WILDCHAT, REPLY | WILDCHAT], "novelty": "x"}, "Which?", "B"),
        *(
            ({"conversations": [HI, {"from": speaker, "value": "B", "markdown": {"index": 1}}]}, "Which?", "B")
            for speaker in ("chatgpt", "bing")
        ),
    ],
)
def test_an_ordinary_row_is_read_whole(tmp_path, row, prompt, reply):
    assert read(tmp_path, row) == (prompt, "", reply)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        *((name, "Working.") for name in ("solution", "cot", "table", "text", "original_text", "target_language")),
        ("source", "A long sentence that is to be translated, and is not the name of any set."),
    ],
)
def test_an_unknown_column_is_refused_and_each_fix_in_the_message_works(tmp_path, column, value):
    row = ASKED | {column: value}
    with pytest.raises(InputError, match=f"line 1: .*`{column}`.*sft.columns={column}:input"):
        read(tmp_path, row)
    assert read(tmp_path, row, f"{column}:input") == (f"Which?\n{value}", "", "B")
    assert read(tmp_path, row, f"{column}:reasoning") == ("Which?", value, "B")
    assert read(tmp_path, row, f"{column}:response") == ("Which?", "", value)
    assert read(tmp_path, row, f"{column}:ignore") == ("Which?", "", "B")


@pytest.mark.parametrize(
    ("row", "columns", "cause"),
    [
        (ASKED | {"choices": ["x", "y"], "answer": 1}, None, "from 0 or from 1"),
        (ASKED | {"choices": [{"text": "x"}]}, None, "no list of up to 26 options"),
        (ASKED | {"reasoning": ["a", "b"]}, None, "must be text"),
        (ASKED | {"input": "a", "table": "b"}, "table:input", "two columns `input`"),
        (ASKED, "table", "COLUMN:NAME"),
        ({"problem": "a", "solution": "b"}, None, "COLUMN:prompt"),
        ({"messages": [HI, REPLY], "videos": ["a"]}, None, "videos:ignore"),
        ({"messages": [HI, REPLY | {"has_loss": False}]}, None, "`has_loss`.*throughout the file"),
        ({"messages": [HI | {"image_url": "a.png"}, REPLY]}, None, "`image_url`"),
    ],
)
def test_a_fault_of_a_column_is_not_blamed_on_one_conversation(tmp_path, row, columns, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read(tmp_path, row, columns)
    assert "that conversation" not in str(refusal.value)


def test_the_setting_reaches_the_reader(tiny_model, tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"Problem": "a", "solution": "b"}))
    words = [f"model={tiny_model}", f"sft.data={tmp_path}/a.jsonl", f"run.dir={tmp_path}/run"]
    with prepare("sft", load_settings(None, [*words, "sft.columns=Problem:prompt,solution:response"])) as plan:
        assert len(load_examples(plan).conversations) == 1
