"""Tables as tasks, from every kind of file."""

import csv
import datetime
import json
import pickle

import datasets
import pytest

from clawtree.bench.tables.reader import EVALUATION_SPLITS, names_hub_data_set, open_table, rows_in_memory
from clawtree.bench.tables.tasks import TableTasks
from clawtree.bench.tasks.settings import TaskSettings
from clawtree.bench.tasks.sources import load_tasks, scan_source, scan_tasks, write_subset
from clawtree.core.errors import ClawtreeError, InputError
from clawtree.core.records.messages import Message
from tests.bench.formats.samples import jsonl, write

ROWS = [
    {"question": 'Who said "hi", then\nleft?', "answer": "007", "level": "NA"},
    {"question": "When was it? ½", "answer": "2024-01-05", "level": "1.50"},
]
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "1 + 1?"}]


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("cache"))


def one_task(row, prompt=None):
    return TableTasks("rows", rows_in_memory([row]), prompt)[0]


def write_csv(path, rows, above="", below="", **dialect):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        file.write(above)
        csv.writer(file, **dialect).writerows([rows[0], *(row.values() for row in rows)])
        file.write(below)
    return path


def test_every_format_gives_the_same_tasks(tmp_path):
    for folder in ("download/data", "lines"):
        (tmp_path / folder).mkdir(parents=True)
    data = datasets.Dataset.from_list(ROWS)
    data.to_parquet(tmp_path / "rows.parquet")
    for number in range(2):
        data.select([number]).to_parquet(tmp_path / f"download/data/train-0000{number}-of-00002.parquet")
    data.save_to_disk(tmp_path / "saved")
    jsonl(tmp_path / "lines/train.jsonl", *ROWS)
    (tmp_path / "list.json").write_text(json.dumps(ROWS, indent=1))
    write_csv(tmp_path / "rows [1].csv", ROWS)
    write_csv(tmp_path / "excel.CSV", ROWS, above="My questions;;\r\n\r\n", below=";;\r\n", delimiter=";")
    write_csv(tmp_path / "rows.tsv", ROWS, delimiter="\t")

    expected = list(load_tasks(str(jsonl(tmp_path / "rows.jsonl", *ROWS))))
    assert [(task.id, task.prompt, task.metadata) for task in expected] == [
        ("task_00000", ROWS[0]["question"], {"answer": "007", "level": "NA"}),
        ("task_00001", ROWS[1]["question"], {"answer": "2024-01-05", "level": "1.50"}),
    ]
    for source in tmp_path.iterdir():
        assert list(pickle.loads(pickle.dumps(load_tasks(str(source))))) == expected, source
    for rows in (ROWS, data, data.with_format("numpy")):
        assert list(TableTasks("memory", rows_in_memory(rows))) == expected


def test_a_data_set_has_subsets_and_splits(tmp_path):
    card = "---\nconfigs:\n" + "".join(
        f"- config_name: {name}\n  data_files:\n  - {{split: train, path: {name}/a.jsonl}}\n"
        f"  - {{split: test, path: {name}/b.jsonl}}\n"
        for name in ("main", "hard")
    )
    files = {f"{name}/{stem}.jsonl": {"prompt": f"{name} {stem}"} for name in ("main", "hard") for stem in "ab"}
    write(tmp_path, files | {"README.md": f"{card}---\n"})
    assert load_tasks(f"{tmp_path}:hard:test")[0].prompt == "hard b"
    assert open_table(f"{tmp_path}:main").name == f"{tmp_path}:main:train"
    assert open_table(f"{tmp_path}:main", EVALUATION_SPLITS).rows[0] == {"prompt": "main b"}
    for suffix, message in [("", "subsets main, hard; name one"), (":main:dev", "no split `dev`; name one of: train")]:
        with pytest.raises(InputError, match=message):
            load_tasks(f"{tmp_path}{suffix}")


def test_only_owner_and_name_is_looked_for_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    names = ["openai/gsm8k", "openai/gsm8k:main:test", "data/typo", "typo/train.jsonl", "typo", "a/b/c", "./a"]
    assert [name for name in names if names_hub_data_set(name)] == names[:2]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": CHAT},
        {"Messages": json.dumps(CHAT)},
        {"prompt": repr(CHAT)},
        {"prompt": f"[{CHAT[0]}\n {CHAT[1]}]"},
        {"question": "1 + 1?", "system_prompt": "Be brief."},
        {"prompt": [CHAT[0] | {"name": None}, {"role": "user", "content": [{"type": "text", "text": "1 + 1?"}]}]},
    ],
)
def test_a_prompt_may_be_messages(row):
    task = one_task(row)
    assert task.messages == [Message("system", "Be brief."), Message("user", "1 + 1?")]
    assert task.prompt == "Be brief.\n\n1 + 1?"


@pytest.mark.parametrize("rest", [{"choices": ["Rome", "Oslo"]}, {"Context": "Rome Oslo"}])
def test_a_question_that_goes_on_in_another_column_is_refused(rest):
    with pytest.raises(InputError, match=r"would not be shown.*tasks.prompt=question"):
        one_task({"question": "Which?"} | rest)
    assert one_task({"question": "Which?"} | rest, "question").metadata == rest
    assert one_task({"question": "Which? Rome Oslo"} | rest).metadata == rest


def test_a_listing_names_a_pattern_that_matches_nothing(tmp_path, caplog):
    source = str(jsonl(tmp_path / "rows.jsonl", *ROWS))
    tasks, _ = scan_source(TaskSettings(source, exclude=["levl=1.50", "level=NA"]))
    assert len(tasks) == 1
    assert caplog.messages == ["The pattern `levl=1.50` of tasks.include or tasks.exclude matched no task"]


def test_columns_are_named_or_found():
    row = {"Problem Text": "a", "question": "b", "day": datetime.date(2024, 1, 5), "metadata": {"answer": 3}}
    assert one_task(row).prompt == "b"
    named = one_task(row, "problem_text")
    assert (named.prompt, named.metadata) == ("a", {"question": "b", "day": "2024-01-05", "answer": 3})
    assert one_task({"instruction": "Sort.", "input": "b a"}).prompt == "Sort.\n\nb a"
    assert one_task({"prompt": "[1, 2]", "task_id": 0}).id == "0"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "a", "gold": "b"}, "name it with tasks.prompt=COLUMN, out of: text, gold"),
        ({"prompt": " "}, "has no prompt"),
        ({"prompt": {"a": 1}}, "neither text nor chat messages"),
        ({"prompt": [*CHAT, {"role": "assistant", "content": "2"}]}, "does not end with the user's message"),
        ({"prompt": [{"role": "user", "content": [{"type": "image"}]}]}, "not text"),
        ({"prompt": "What is this?", "image": {"bytes": b"x"}}, "would not be shown"),
        ({"prompt": "a", "hook_code": "echo 1"}, "which a table cannot have"),
        ({"problem_statement": "a", "instance_id": "b", "FAIL_TO_PASS": "[]"}, "clawtree tasks import"),
    ],
)
def test_a_row_that_is_no_task_says_why(row, message):
    with pytest.raises(InputError, match=message):
        one_task(row)


def test_a_bad_row_spoils_no_other(tmp_path):
    lines = [
        '{"prompt": "a"}',
        "",
        '{"prompt": ',
        "[1]",
        ' {"prompt": "b"}',
        '{"prompt": "c", "task_id": "task_00000"}',
    ]
    (tmp_path / "rows.jsonl").write_text("\r\n".join(lines))
    tasks, bad = scan_tasks(str(tmp_path / "rows.jsonl"))
    assert [(task.id, task.prompt) for task in tasks] == [("task_00000", "a"), ("task_00003", "b")]
    assert [each.path.rpartition(" ")[2] for each in bad] == ["3", "4", "6"]

    (tmp_path / "rows.csv").write_text("prompt,answer\nAdd 1, and 2,3\nb,4\n")
    tasks, (bad,) = scan_tasks(str(tmp_path / "rows.csv"))
    assert (tasks[0].metadata, "more cells than the header" in bad.detail) == ({"answer": "4"}, True)


def test_an_edited_file_is_read_anew_but_not_in_the_middle_of_a_run(tmp_path):
    for text in ("one", "other"):
        (tmp_path / "rows.csv").write_text(f"prompt\n{text}\n")
        assert load_tasks(str(tmp_path / "rows.csv"))[0].prompt == text
    tasks = load_tasks(str(jsonl(tmp_path / "rows.jsonl", *ROWS)))
    jsonl(tmp_path / "rows.jsonl", ROWS[1])
    with pytest.raises(ClawtreeError, match="has changed") as raised:
        tasks[0]
    assert not isinstance(raised.value, InputError)


def test_task_files_and_officeqa_are_no_tables_unless_a_prompt_is_named(tmp_path):
    (tmp_path / "qa.csv").write_text("uid,question,answer\nq1,How many?,3\n")
    jsonl(tmp_path / "judged.jsonl", {"prompt": "a", "rules": ["Is polite"]})
    jsonl(tmp_path / "checked.jsonl", {"prompt": "a"}, {"prompt": "b", "hook_code": "echo 0"})

    def format_of(name, prompt=None):
        return scan_source(TaskSettings(str(tmp_path / name), prompt=prompt))[0].about(0).format

    assert [format_of("qa.csv"), format_of("judged.jsonl")] == ["officeqa", "clawgym-jsonl"]
    assert [format_of("qa.csv", "question"), format_of("checked.jsonl", "prompt")] == ["table", "clawgym-jsonl"]


def test_a_subset_keeps_its_ids(tmp_path):
    source = str(write_csv(tmp_path / "rows.csv", ROWS))
    write_subset(source, ["task_00001"], tmp_path / "kept")
    assert list(load_tasks(str(tmp_path / "kept"))) == [load_tasks(source)[1]]
