import sys
from dataclasses import replace

import pytest

from perf.harbor.__main__ import find_tasks
from perf.harbor.comparison import as_text, compare
from perf.harbor.runners import Attempt, Runner, score

# It logs each task that it is given, scores it by its task.toml, and dies at one that is empty.
PROGRAM = """
import json, pathlib, sys
for task in sys.argv[3:]:
    solved = float(pathlib.Path(task, "task.toml").read_text())
    print(pathlib.Path(task).name, file=open(sys.argv[1], "a"))
    print(json.dumps({"task": task, "attempts": {"untouched": {"score": 0}, "solved": {"score": solved}}}))
"""


def attempts(untouched, solved):
    return {"untouched": Attempt(untouched, "first"), "solved": Attempt(solved, "second")}


@pytest.mark.parametrize("scores", [(0, 0), (1, 1), (1, 0), (None, 1), (0, None), (None, None)])
def test_equal_failures_are_left_out(scores):
    report = compare({"a": attempts(*scores)}, {"docker": {"a": attempts(*scores)}})
    assert (report["compared"], report["equal"], list(report["left_out"])) == (0, 0, ["a"])


@pytest.mark.parametrize(("ours", "state"), [((0, 0), "solved"), ((0, None), "solved"), ((None, 0.5), "untouched")])
def test_a_task_on_which_one_sandbox_differs_or_faults_is_compared_and_unequal(ours, state):
    right = {"a": attempts(0, 0.5), "b": attempts(0, 1)}
    report = compare(right, {"bubblewrap": right, "docker": right | {"a": attempts(*ours)}})
    assert (report["compared"], report["equal"], report["left_out"]) == (2, 1, {})
    assert list(report["tasks"]["a"]["differences"]) == [f"docker {state}"]
    assert report["tasks"]["b"]["scores"]["bubblewrap"] == {"untouched": 0, "solved": 1}
    assert as_text(report).endswith("compared 2, equal 1")


def test_a_measure_resumes_and_repeats_only_what_changed(tmp_path):
    for name, text in {"a": "1", "a/tests/inner": "1", "set/b": ""}.items():
        (tmp_path / "tasks" / name).mkdir(parents=True)
        (tmp_path / "tasks" / name / "task.toml").write_text(text)
    tasks = find_tasks(tmp_path / "tasks")
    log = tmp_path / "log"
    runner = Runner("scripted", [sys.executable, "-c", PROGRAM, str(log)], "1")

    def run(runner):
        log.write_text("")
        solved = {name: result["solved"].score for name, result in score(runner, tasks, tmp_path, 1).items()}
        return solved, log.read_text().split()

    with pytest.raises(SystemExit, match="resumes"):
        run(runner)
    (tasks["set/b"] / "task.toml").write_text("0.5")
    assert run(runner) == ({"a": 1, "set/b": 0.5}, ["b"])
    (tasks["a"] / "task.toml").write_text("0.25")
    assert run(runner) == ({"a": 0.25, "set/b": 0.5}, ["a"])
    assert run(replace(runner, version="2"))[1] == ["a", "b"]
