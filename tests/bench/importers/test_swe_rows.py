import gzip
import json
import subprocess
import sys
import tomllib

import pyarrow
import pytest
from pyarrow import parquet

from clawtree.bench.importers.sources import import_tasks
from clawtree.bench.importers.swe.container.grade import is_protected, unmet
from clawtree.bench.importers.swe.log_parsers import standalone
from clawtree.bench.importers.swe.r2e_gym import parse_summary
from clawtree.core.errors import InputError
from tests.support import swe


def imported(tmp_path, row):
    outcome = import_tasks(swe.write_rows(tmp_path / "rows.jsonl", row), tmp_path / "out")
    assert not outcome.refused
    return tmp_path / "out" / outcome.written[0]


@pytest.mark.parametrize(
    ("format", "image"),
    [
        ("SWE-bench", "swebench/sweb.eval.x86_64.pallets_1776_flask-1:latest"),
        ("SWE-Gym", "xingyaoww/sweb.eval.x86_64.iterative_s_dvc-1:latest"),
        ("SWE-smith", "registry.test/calc:1"),
        ("R2E-Gym", "registry.test/calc:1"),
    ],
)
def test_a_row_is_recognised_and_makes_a_small_task(tmp_path, format, image):
    folder = imported(tmp_path, swe.row(format) | {"image": None})
    settings = tomllib.loads((folder / "task.toml").read_text())
    assert settings["metadata"]["source"] == format
    assert settings["environment"]["network_mode"] == "no-network"
    assert (folder / "instruction.md").read_text().endswith(f"\n\n{swe.ISSUE}\n")
    assert (folder / "environment/Dockerfile").read_text().startswith(f"FROM {image}\n")
    assert sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) < 20_000
    assert "HIDDEN" not in (folder / "solution/patch.diff").read_text()


def test_parquet_gives_the_same_task_as_json_lines(tmp_path):
    folder = imported(tmp_path, swe.row("SWE-Gym"))
    parquet.write_table(pyarrow.Table.from_pylist([swe.row("SWE-Gym")]), tmp_path / "rows.parquet")
    assert import_tasks(str(tmp_path / "rows.parquet"), tmp_path / "out").unchanged == [folder.name]


@pytest.mark.parametrize(
    ("format", "change", "cause"),
    [
        ("SWE-bench", {"repo": "ada/calc"}, "has tests for the repository ada/calc"),
        ("SWE-bench", {"repo": "markedjs/marked"}, "report only failures"),
        ("SWE-bench", {"version": "99"}, "no tests for version 99 of pallets/flask"),
        ("SWE-bench", {"FAIL_TO_PASS": "[]"}, "doing nothing would solve it"),
        ("SWE-bench", {"PASS_TO_PASS": "[oops"}, "must be a JSON list"),
        ("SWE-bench", {"test_patch": "words"}, "`test_patch` is no diff"),
        ("SWE-bench", {"image": "debian\nRUN true"}, "is no image's name"),
        ("SWE-bench", {"instance_id": "../up"}, "cannot be a folder's"),
        ("SWE-smith", {"problem_statement": ""}, "has no `problem_statement`"),
        ("SWE-smith", {"instance_id": "ada__calc.1.a"}, "no profile for the repository ada__calc.1"),
        ("SWE-smith", {"patch": swe.diff("tests/test_new.py", "a\n", "b\n")}, "its bug is in tests/test_new.py"),
        ("R2E-Gym", {"expected_output_json": "{}"}, "breaking the tests would solve it"),
        ("R2E-Gym", {"parsed_commit_content": '{"file_diffs": [{}]}'}, "is no parsed commit"),
    ],
)
def test_a_row_that_cannot_be_graded_is_refused(tmp_path, format, change, cause):
    outcome = import_tasks(swe.write_rows(tmp_path / "rows.jsonl", swe.row(format) | change), tmp_path / "out")
    assert not outcome.written
    assert cause in outcome.refused[0].text


def test_tests_that_are_all_new_do_not_reset_the_images_own_changes(tmp_path):
    row = swe.row("SWE-bench") | {"test_patch": swe.diff("tests/test_new.py", "", swe.NEW_TEST)}
    assert "git checkout" not in (imported(tmp_path, row) / "tests/eval.sh").read_text()


def test_a_go_row_hides_its_failing_tests_with_no_clone(tmp_path):
    row = swe.row("SWE-smith") | {"instance_id": "gin-gonic__gin.3c12d2a8.a", "FAIL_TO_PASS": ["TestA", "TestA/case"]}
    folder = imported(tmp_path, row)
    repository = tmp_path / "gin"
    repository.mkdir()
    swe.git(repository, "init", "--quiet")
    swe.commit(
        repository, {"a_test.go": "func TestA(t *testing.T) {}\n", "b_test.go": "func TestAB(t *testing.T) {}\n"}
    )
    subprocess.run(["bash", folder / "environment/setup/hide.sh"], cwd=repository, check=True)
    assert [path.name for path in repository.glob("*.go")] == ["b_test.go"]
    assert json.loads(gzip.decompress((folder / "tests/spec.json.gz").read_bytes()))["fail_to_pass"][0] == "TestA"


def test_a_log_parser_reads_the_same_outside_its_package(tmp_path):
    from swebench.harness.log_parsers import MAP_REPO_TO_PARSER

    log = "test_a (app.Tests) ... ok\ntest_b (app.Tests) ... FAIL\n"
    parser = MAP_REPO_TO_PARSER["django/django"]
    program = f"{standalone(parser, 'log, None')}\nimport json\nprint(json.dumps(parse({log!r})))"
    printed = subprocess.check_output([sys.executable, "-I", "-S", "-c", program])
    assert json.loads(printed) == parser(log, None) == {"test_a (app.Tests)": "PASSED", "test_b (app.Tests)": "FAILED"}


@pytest.mark.slow
def test_every_log_parser_of_the_makers_stands_alone():
    from swebench.harness.log_parsers import MAP_REPO_TO_PARSER
    from swesmith.profiles import registry

    log = "a.py::b PASSED\n--- FAIL: TestC (0s)\n  ✓ d (1 ms)\ntest e ... ok\n"
    broken = registry.get("jquery__jquery.c28c26ae")
    with pytest.raises(InputError, match=r"uses `parse_log_qunit`, which \S+ does not define"):
        standalone(type(broken).log_parser)
    for profile in filter(lambda each: each is not broken, registry.values()):
        module = {}
        exec(standalone(type(profile).log_parser, "None, log"), module)
        assert module["parse"](log) == profile.log_parser(log)
    for parser in MAP_REPO_TO_PARSER.values():
        exec(standalone(parser), {})


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ({"new": "PASSED", "t::old[a": "SKIPPED"}, []),
        ({"new": "XFAIL", "t::old[a b]": "PASSED", "other": "FAILED"}, []),
        ({"new": "SKIPPED", "t::old[a b]": "PASSED"}, ["new"]),
        ({"new": "PASSED"}, ["t::old[a b]"]),
    ],
)
def test_a_skipped_or_missing_test_is_no_fix(statuses, expected):
    assert unmet(statuses, {"fail_to_pass": ["new"], "pass_to_pass": ["t::old[a b]"]}) == expected


def test_a_failures_message_cannot_make_it_a_pass():
    log = (
        "= short test summary info =\n\x1b[32mPASSED\x1b[0m t.py::A::b\nFAILED t.py::c - Exception: PASSED\nERROR u.py"
    )
    assert parse_summary(log) == {"A.b": "PASSED", "c": "FAILED", "": "ERROR"}


def test_tests_and_what_configures_them_are_protected_and_source_is_not():
    spec = {"test_files": ["checks/sums.py", "both.py"], "solution_files": ["django/test/client.py", "both.py"]}
    protected = (
        "checks/sums.py both.py tests/helper.py a/conftest.py setup.cfg setup.py a/b_test.go a/b.spec.ts bin/test "
        "numpy/testing/utils.py src/sitecustomize.py a.egg-info/entry_points.txt .venv/bin/python json.py pluggy/a.py"
    )
    source = "django/test/client.py calc/contest.py calc/spec.py calc/latest/a.py calc/json.py my_helper.py calc/a.bin"
    assert [path for path in f"{protected} {source}".split() if is_protected(path, spec)] == protected.split()
