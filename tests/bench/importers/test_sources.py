import json
import subprocess

import pytest

from clawtree.bench.importers.sources import import_tasks
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.errors import InputError
from tests.support import swe
from tests.support.commands import CLAWTREE


def rows(tmp_path, count, *more):
    numbered = [swe.row("R2E-Gym") | {"commit_hash": str(number)} for number in range(count)]
    return swe.write_rows(tmp_path / "rows.jsonl", *numbered, *more)


def test_importing_again_adds_what_is_missing_and_replaces_nothing(tmp_path):
    source = rows(tmp_path, 3)
    assert import_tasks(source, tmp_path / "out", limit=2).written == ["calc__0", "calc__1"]
    edited = tmp_path / "out/calc__1/instruction.md"
    edited.write_text("My own words")
    (tmp_path / "out/.calc__2.partial/left-by-a-crash").mkdir(parents=True)
    outcome = import_tasks(source, tmp_path / "out")
    assert (outcome.unchanged, outcome.kept, outcome.written) == (["calc__0"], ["calc__1"], ["calc__2"])
    assert edited.read_text() == "My own words"
    assert not list((tmp_path / "out").rglob("left-by-a-crash"))


def test_the_command_names_and_counts_what_it_refuses(tmp_path):
    source = rows(tmp_path, 1, swe.row("R2E-Gym") | {"problem_statement": ""}, ["no row"])
    result = subprocess.run([CLAWTREE, "tasks", "import", source, tmp_path / "out"], capture_output=True, text=True)
    lines = [line.split() for line in result.stdout.splitlines()]
    assert result.returncode == 1
    assert [line[1] for line in lines[:2]] == ["calc__abababababab:", "row"]
    assert lines[2:] == [["written", "1"], ["unchanged", "0"], ["kept", "0"], ["refused", "2"]]


def test_a_source_with_nothing_to_import_writes_nothing(tmp_path):
    import_tasks(rows(tmp_path, 1), tmp_path / "harbor")
    questions = swe.write_rows(tmp_path / "questions.jsonl", {"prompt": "1 + 1?"})
    (tmp_path / "empty").mkdir()
    causes = {
        questions: "holds nothing to import",
        str(tmp_path / "empty"): "holds nothing to import",
        str(tmp_path / "harbor"): "need no import",
        str(tmp_path / "missing"): "check the path",
    }
    for source, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            import_tasks(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_using_a_source_as_tasks_says_how_to_import_it(tmp_path):
    (tmp_path / "set/hello").mkdir(parents=True)
    for name in ("task.yaml", "run-tests.sh"):
        (tmp_path / "set/hello" / name).write_text("")
    registry = tmp_path / "registry.json"
    registry.write_text(json.dumps([{"name": "set", "version": "1", "tasks": [{"name": "a", "path": "a"}]}]))
    for source in (tmp_path / "set", swe.write_rows(tmp_path / "rows.jsonl", swe.row("SWE-bench")), registry):
        with pytest.raises(InputError, match=f"clawtree tasks import {source} DIR"):
            load_tasks(str(source))
