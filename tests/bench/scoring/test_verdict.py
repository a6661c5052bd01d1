import json

import pytest

from clawtree.bench.scoring.verdict import read_verdict
from clawtree.core.sandboxing import Exit

NESTED = json.dumps({"a": True, "rows": [{"reward": 1}] * 100, "why": "text", "b": 0, "reward": 0.5}, indent=2)


@pytest.mark.parametrize(
    ("stdout", "honoured", "published"),
    [
        ("noise\n0.5\n\n", 0.5, 0.5),
        ("-2.5", None, -2.5),
        ("100", None, 100),
        ('{"reward": 1e308}', None, 1e308),
        ("1.0000001", 1, 1.0000001),
        ('{"passed": false, "errors": 3}', None, 1.5),
        ('{"a": "fail", "b": true}', None, None),
        ('{"a": null, "b": true}', None, None),
        ('{"score": 0, "max_score": 1}', 0, 0.5),
        ('{"score": 3, "max_score": 4, "errors": 8}', 0.75, 5),
        ('{"score": 0.5, "a": true}', 0.5, 0.75),
        ('{"score": 1, "max_score": 0}', None, 0.5),
        ('{"Score": 1, "maxScore": 5}', 0.2, 3),
        ('{"score": 1, "out_of": 4}', 0.25, 2.5),
        ('{"score": 1, "total": 5}', None, 3),
        ('{"score": 0.5, "total": 4}', 0.5, 2.25),
        ('{"passed": 0, "total": 1}', None, 0.5),
        ('{"passed": false, "error": true}', None, 0.5),
        ('{"final_score": 0.0, "format_ok": true}', None, 0.5),
        ('{"total": 1, "rows": 0}', 0.5, 0.5),
        ('{"score": 80}', None, 80),
        ('{"reward": 0, "score": 1}', 0, 0.5),
        ('{"a": 1}\n0.25', 0.25, 0.25),
        ('{"reward": 0, "a": true, "b": true, "c": false}', 0, 0.5),
        ('{\n  "a": 0.5,\n  "b": 1\n}\n', 0.75, 0.75),
        ('{"reward": "0.5"}', 0.5, 0.5),
        ("{}", 0, 0),
        (f'{{"reward": 1}}\nlog {{\n{NESTED}\n', 0.5, None),
        ('log\n  {"a": 1}', 1, None),
        ('{"reward": 0.5, "a": NaN, "b": null}', 0.5, None),
        ("true", None, 1),
        ("[1]", None, 0),
        ('{"a": 1}\ndone', None, None),
        ('{"reward": null, "a": 1}', None, None),
        ('{"a": Infinity}', None, None),
        (f'{{"a": 1{"0" * 400}}}', None, None),
        ('{"error": "no such file"}', None, None),
        ('{"a":' * 20_000 + "1" + "}" * 20_000, None, None),
        ("", None, None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_a_checker_prints_gives_a_score_or_a_problem(stdout, honoured, published):
    verdicts = [read_verdict(Exit(0, stdout, ""), published=mode) for mode in (False, True)]
    assert [None if verdict.problem else verdict.score for verdict in verdicts] == [honoured, published]


def test_only_numbers_and_booleans_are_checks():
    assert read_verdict(Exit(0, NESTED, "")).checks == {"a": 1, "b": 0, "reward": 0.5}


@pytest.mark.parametrize(
    ("key", "value"), [("errors", 3), ("note", "fail"), ("reward", -5), ("score", 100), ("rows", [1]), ("a", None)]
)
def test_a_failure_names_its_key(key, value):
    assert f"`{key}`" in read_verdict(Exit(0, json.dumps({"passed": True, key: value}), "")).problem


def test_checks_with_a_failing_exit_code_score_zero():
    verdict = read_verdict(Exit(1, '{"a": 1}', ""))
    assert (verdict.score, verdict.problem, verdict.checks) == (0, "", {"a": 1})
