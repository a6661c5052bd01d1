"""On stored evaluations, without Ray."""

import json
import os
import shutil
from functools import partial
from pathlib import Path

import pytest

from clawtree.api import InputError, load_settings
from clawtree.bench.tasks.sources import load_tasks
from clawtree.jobs.tasks.calibration import evaluations
from tests.support.evaluations import score_run
from tests.support.judge import JUDGE_KEY, running_judge
from tests.support.paths import FIXTURES
from tests.support.records import make_call
from tests.support.rollouts import write_task
from tests.support.sheets import decide, read_cells

SCORES = {
    "strong": {"007": [1, 1, 0, 0], "easy": [1] * 4, "hard": [0, 0, 0, 0.5], "lost": [1] * 4, "partly": [1, None] * 2},
    "small": {"007": [0, 1, 0, 0], "easy": [0.75] * 4, "hard": [0] * 4, "lost": [None] * 4, "partly": [0] * 4},
}
UNTRIED = ["sandbox=bubblewrap", "ray.address=unused"]
RUNS = ["--strong", "strong", "--small", "small"]
SHEET = Path("runs/calibrate-tasks/review.xlsx")


async def score(side, model, folder=None, scores=None):
    words = [f"model={model}", "tasks=tasks", "tasks.attempts=4", f"run.dir={folder or side}"]
    await score_run("eval", words, lambda a: (scores or SCORES[side])[a.task.id][a.member])


@pytest.fixture
def tasks(calibrate):
    for name in SCORES["strong"]:
        write_task(Path("tasks", name), user_query=f"Do {name}.", metadata={"category": "files"})


@pytest.fixture
async def runs(tasks, tiny_model):
    for side in SCORES:
        await score(side, tiny_model)


def read_sheet(path=SHEET):
    header, *rows = read_cells(path)
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def column(result, name):
    return {task["id"]: task[name] for task in result["tasks"]}


@pytest.fixture
async def marred_run(runs, tiny_model, monkeypatch):
    """All its replies are cut, and one task always faults in one of two harnesses."""
    monkeypatch.setattr("tests.support.evaluations.make_call", partial(make_call, finish="length"))
    monkeypatch.setattr("clawtree.actors.harness.builtin.codex.install", lambda: None)
    words = [f"model={tiny_model}", "tasks=tasks", "tasks.attempts=4", "harness=shell,codex", "run.dir=marred"]
    await score_run("eval", words, lambda a: None if (a.task.id, a.harness) == ("easy", "codex") else 1)


def test_cut_replies_and_a_harness_without_scores_get_warnings(calibrate, marred_run, caplog):
    calibrate("tasks", "--strong", "marred", "--small", "small")
    assert "strong model has fewer than 4 scores on 1 tasks (easy)" in caplog.text
    assert "strong model's replies were cut short on 5 tasks" in caplog.text
    assert "small model's replies" not in caplog.text


def test_from_two_finished_runs_to_a_task_set(calibrate, runs, caplog):
    code, result = calibrate("tasks", *RUNS, "--accepted", "good", "--json")
    rules = {"007": "keep", "partly": "keep", "lost": "undecided", "easy": "drop", "hard": "drop"}
    assert (code, list(column(result, "rule").items()), result["copied"]) == (1, list(rules.items()), None)
    assert (column(result, "strong")["partly"], column(result, "small")["lost"]) == (1, None)
    assert "strong model has fewer than 4 scores on 1 tasks (partly)" in caplog.text
    rows = read_sheet()
    shown = [rows["007"][name] for name in ("strong", "small", "strong_scores", "prompt", "category", "path")]
    assert shown == [0.5, 0.25, "shell: 1 1 0 0", "Do 007.", "files", str(Path("tasks/007").absolute())]
    assert rows["lost"]["why"].startswith("small: every attempt faulted (engine") and rows["lost"]["small"] == ""
    assert rows["hard"]["why"] == "too hard: strong 0.125 < 0.2"

    decide(SHEET, {"007": "yes", "easy": "Accept", "lost": "no"})
    code, printed = calibrate("tasks", "--accepted", "good")
    lines = {" ".join(line.split()) for line in printed.splitlines()}
    assert code == 0 and {"keep 2 1 0 1", "undecided 1 0 1 0", "drop 2 1 0 1"} <= lines
    good = load_tasks("good")
    assert [good[index].id for index in range(len(good))] == ["007", "easy"]

    for words in (["--min-strong", "0.125", "--max-small", "0.75"], []):
        result = calibrate("tasks", *words, "--json")[1]
        assert result["counts"]["keep"] == {"accept": 2, "reject": 0, "open": 2}


async def test_a_changed_task_loses_its_scores_and_its_decision(calibrate, runs, tiny_model, caplog):
    calibrate("tasks", *RUNS)
    decide(SHEET, {"007": "accept", "partly": "accept", "easy": "accept"})
    Path("tasks/007/reward/reward.sh").write_text("echo 1")
    shutil.rmtree("tasks/easy")
    write_task(Path("tasks/new"))
    result = calibrate("tasks", "--accepted", "good", "--json")[1]
    assert column(result, "why")["007"].startswith("strong: scored before the task changed")
    assert column(result, "why")["new"] == "strong: not attempted, small: not attempted"
    assert (os.listdir("good"), result["gone"]) == (["partly"], ["easy"])
    assert "changed since they were reviewed, and need a new decision (007)" in caplog.text

    for side, own in SCORES.items():
        await score(side, tiny_model, scores=own | {"new": [0] * 4})
    (task,) = [task for task in calibrate("tasks", "--json")[1]["tasks"] if task["id"] == "007"]
    assert (task["rule"], task["decision"], task["earlier"]) == ("keep", None, "accept")


async def test_only_a_model_with_attempts_left_is_run(calibrate, tasks, tiny_model, monkeypatch):
    other, started = shutil.copytree(tiny_model, "other"), []
    calibration = Path("cal")
    await score("strong", tiny_model, "kept/strong", SCORES["strong"] | {"partly": [1] * 4})
    await score("small", other, "kept/small")
    monkeypatch.setattr(evaluations, "_run", lambda plans: started.append(list(plans)))
    calibrate("tasks", "run.dir=cal", "--strong", "kept/strong", "--small", "kept/small")
    shutil.copytree("kept", calibration, dirs_exist_ok=True)
    words = ["tasks", "run.dir=cal", *UNTRIED, "--strong", tiny_model, "--small", other]
    calibrate(*words)
    calibrate(*words, "tasks.attempts=5")
    assert started == [["small"], ["strong", "small"]]
    assert json.loads((calibration / "calibration.json").read_text())["runs"] == {"strong": "strong", "small": "small"}

    with pytest.raises(InputError, match=r"--small: .* holds a run with model=.*other.* remove .*cal/small to score"):
        calibrate(*words[:-1], tiny_model, "--small", "context=4096")
    with Path("other/config.json").open("a") as config:
        config.write("\n")
    with pytest.raises(InputError, match=r"--small: model=.*other has changed"):
        calibrate(*words, "tasks.attempts=6")
    assert len(started) == 2


def test_each_model_gets_its_own_settings_and_key(calibrate, tasks, monkeypatch):
    class Started(Exception):
        pass

    def start(plans):
        raise Started(plans, dict(os.environ))

    monkeypatch.setattr(evaluations, "_run", start)
    monkeypatch.setenv("CLAWTREE_ENDPOINT_KEY", JUDGE_KEY)
    monkeypatch.setenv("CLAWTREE_JUDGE_KEY", JUDGE_KEY)
    with running_judge("") as first, running_judge("") as second:
        words = ["tasks", "demo", *UNTRIED, f"judge={first.url}", "--strong", first.url, "--small", second.url]
        words += ["--small", "little", "--small", "sampling.max_tokens=7"]
        with pytest.raises(InputError, match="CLAWTREE_ENDPOINT_KEY would be sent to two servers"):
            calibrate(*words)
        monkeypatch.setenv("CLAWTREE_SMALL_KEY", "wrong")
        with pytest.raises(InputError, match=r"--small: endpoint=.* refuses the key; set CLAWTREE_SMALL_KEY"):
            calibrate(*words)
        monkeypatch.setenv("CLAWTREE_SMALL_KEY", f"{JUDGE_KEY}\n")
        before = dict(os.environ)
        with pytest.raises(Started) as started:
            calibrate(*words)
    plans, environment = started.value.args
    found = [(plan.model, plan.settings.sampling.max_tokens, plan.scoring.judge_key) for plan in plans.values()]
    assert found == [("wise", load_settings("demo").sampling.max_tokens, JUDGE_KEY), ("little", 7, JUDGE_KEY)]
    assert JUDGE_KEY not in str(environment) and dict(os.environ) == before


def test_wrong_input_is_refused_before_anything_runs(calibrate, runs, tiny_model):
    write_task(Path("elsewhere/007"))
    local = f"{' '.join(UNTRIED)} --strong {tiny_model}"
    for words, message in {
        "tasks": "holds no calibration yet; add --strong",
        "tasks --strong strong": "add --small",
        "tasks --strong strong --small ./strong": "are the same",
        f"tasks {local} --small {tiny_model}": "are the same",
        f"tasks {local} --small ./missing": "--small: model=./missing is not a folder",
        f"tasks {local} --small a --small b": "--small gives model twice",
        f"tasks {local} --small context=9": "--small names no model",
        f"tasks {local} --small a --small contxt=9": "--small: there is no setting `contxt`",
        f"tasks {local} --small a --small tasks.limit=1": "give it without --small",
        f"tasks {local} --small small --small context=9": "takes no settings",
        "tasks model=a RUNS": "give it with --strong or --small",
        "tasks tasks=elsewhere RUNS": "a second time",
        "tasks run.mirror=copy RUNS": "not mirrored",
        "tasks run.dir=tasks/cal RUNS": "lies within tasks",
        "tasks run.dir=strong RUNS": "holds a run of `eval`",
        "tasks --min-strong 20 RUNS": "--min-strong 20 is out of range",
        "tasks --accepted elsewhere RUNS": "is already there",
        "tasks --accepted tasks/good RUNS": "lies within tasks",
        "tasks run.dir=new/cal --accepted new RUNS": "holds run.dir",
        "shell:heldout --accepted good RUNS": "is shipped",
        "elsewhere RUNS": "has scored none of the tasks of elsewhere",
    }.items():
        with pytest.raises(InputError, match=message):
            calibrate(*words.replace("RUNS", " ".join(RUNS)).split())
    assert not SHEET.exists()

    calibrate("tasks", *RUNS)
    decide(SHEET, {"007": "perhaps"})
    with pytest.raises(InputError, match="`perhaps` is no decision"):
        calibrate("tasks", *local.split())


async def test_events_are_shown_and_weak_grounds_are_named(calibrate, tiny_model, caplog):
    write_task(Path("tasks/a"), format_version=2, events=[{"id": "late", "message": "One more."}])
    for side, turns in (("strong", 9), ("small", 3)):
        words = [f"model={tiny_model}", "tasks=tasks", f"harness.max_turns={turns}", f"run.dir={side}"]
        await score_run("eval", words, lambda a: 1.0)
    calibrate("tasks", *RUNS)
    assert read_sheet()["a"]["prompt"] == "Do it.\n\n[event late] One more."
    assert "with harness.max_turns=9, and the small one with 3" in caplog.text
    SHEET.with_suffix(".ods").touch()
    os.utime(SHEET, (0, 0))
    calibrate("tasks")
    assert "review.ods is newer than the sheet" in caplog.text


def test_a_stored_calibration_opens_in_every_later_release(calibrate, tmp_path):
    """The fixture is never regenerated."""
    shutil.copytree(FIXTURES / "calibration-v1", tmp_path, dirs_exist_ok=True)
    result = calibrate("tasks", "run.dir=calibration", "--accepted", "good", "--json")[1]
    found = [[task[key] for key in ("id", "rule", "decision", "notes", "never_passed")] for task in result["tasks"]]
    assert found == [
        ["007", "keep", "accept", "Clear; a café, too", ["sorted"]],
        ["1e5", "keep", "reject", "=too vague", []],
        ["easy", "drop", "accept", "", []],
    ]
    assert (result["rule"]["max_small"], result["gone"]) == (0.5, ["old"])
    assert sorted(os.listdir("good")) == ["007", "easy"]
    assert read_sheet(Path("calibration/review.xlsx"))["1e5"]["notes"] == "=too vague"
    assert calibrate("tasks", "run.dir=calibration", "--json")[1]["tasks"] == result["tasks"]

    state = Path("calibration/calibration.json")
    for text, message in (('{"version": 2}', "format version 2; upgrade"), ("[", "calibration.json is damaged")):
        state.write_text(text)
        with pytest.raises(InputError, match=message):
            calibrate("tasks", "run.dir=calibration")
