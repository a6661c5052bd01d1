"""What the viewer concludes from a run's files."""

import json
import shutil

import pytest

from clawtree.cli.viewer.runs import RunSet
from clawtree.cli.viewer.unrun_calls import unrun_calls
from clawtree.core.records.messages import Message, ToolCall
from tests.support.paths import FIXTURES
from tests.support.records import make_call, make_rollout
from tests.support.viewer import append, marked_run, note_trained, viewing, write_run

FENCED = "Reply like this:\n```bash\nls\n```"


def scored(name, score=1.0, **fields):
    return make_rollout([make_call([5], [6])], id=name, score=score, **fields)


def steps_in(viewer):
    return {row["id"]: (row["step"], row["estimated"]) for row in viewer.get("table")["rows"]}


def test_a_rollout_has_the_step_that_last_trained_on_it_and_an_older_release_an_estimate(tmp_path):
    rollouts = [scored("old"), scored("kept", version=1), scored("undone", version=2), scored("redone", version=1)]
    folder = write_run(tmp_path, [*rollouts, scored("taken", version=3), scored("held", phase="eval", version=2)])
    for step, name in [(2, "kept"), (3, "undone"), (4, "redone"), (3, "redone"), (4, "taken")]:
        note_trained(tmp_path, step, [name])
    folder.append_metrics({"step": 3})
    with viewing(tmp_path) as viewer:
        exact = {"kept": 2, "undone": None, "redone": 3, "taken": None, "held": 2}
        assert steps_in(viewer) == {"old": (1, True)} | {name: (step, False) for name, step in exact.items()}
        assert [row["id"] for row in viewer.get("table", mark="not trained on")["rows"]] == ["taken", "undone"]


def test_advantages_are_those_of_the_members_that_a_step_took(tmp_path):
    folder = write_run(tmp_path, [scored("a"), scored("b", 0.0, member=1), scored("c", group=1)], group_size=2)
    append(tmp_path, [scored("late", member=1), scored("d", 0.0, group=1, member=1)])
    note_trained(tmp_path, 1, ["a", "b"])
    folder.append_metrics({"step": 1})
    with viewing(tmp_path) as viewer:
        trained = viewer.get("advantages", id="a")
        assert (list(trained["calls"]), trained["notes"]) == (["a", "b"], [])
        assert "No step has trained on this group" in viewer.get("advantages", id="c")["notes"][0]


def test_advantages_that_differ_within_a_call_are_given_by_token(tmp_path):
    (tmp_path / "mine.py").write_text("def rising(group): return [[[-1, 2]] for rollout in group]")
    rollouts = [make_rollout([make_call([5], [6, 7])], id=f"r{n}", member=n, score=1.0) for n in range(2)]
    run = write_run(tmp_path / "run", rollouts, name=f"{tmp_path}/mine.py:rising", group_size=2).path
    with viewing(run, trust_code=True) as viewer:
        shown = viewer.get("advantages", id="r0")
    assert (shown["calls"]["r0"], shown["tokens"]["r0"]) == ([0.5], {"0": [-1, 2]})


def test_a_tasks_scores_leave_out_hints_and_faults(tmp_path):
    marked_run(tmp_path)
    later = {"task": "maths/sum", "phase": "eval", "version": 2}
    append(tmp_path, [scored("a", **later), scored("b", 0.5, **later), scored("c", None, fault="engine", **later)])
    with viewing(tmp_path) as viewer:
        (row,) = viewer.get("tasks", source="maths")["rows"]
        assert [row["task"] for row in viewer.get("tasks", mark="set aside")["rows"]] == ["code/fix"]
    counts = [row[name] for name in ("attempts", "faults", "hinted")]
    scores = [row[name] for name in ("solved", "mean", "first", "last", "change")]
    assert (counts, scores) == ([5, 1, 1], [0.25, 0.375, 0, 0.75, 0.75])


def test_a_warning_of_an_older_release_is_over_if_its_metrics_say_so(tmp_path):
    folder = write_run(tmp_path, [])
    for step in range(1, 13):
        folder.append_metrics({"step": step, "reward": 0, "logprob_gap": 0, "truncated_fraction": float(step < 10)})
    folder.write_summary({"steps": 12, "warnings": [{"name": "truncated_replies", "step": 5, "text": "Cut."}]})
    with viewing(tmp_path) as viewer:
        (warning,) = viewer.get("overview")["warnings"]
        assert (warning["over"], warning["last_step"], viewer.get("status")["warnings"]) == (True, 9, 0)


@pytest.mark.parametrize(
    ("system", "reply", "finish", "why"),
    [
        (FENCED, "```bash\nmkdir a", "length", "cut off"),
        (FENCED, "```bash\nmkdir a\n```\nThis will", "length", None),
        (FENCED, "```python\nprint()\n```", "stop", "malformed"),
        (FENCED, "Done.", "stop", None),
        ("Write code.", "```python\nprint(", "length", None),
        ("Use tools.", '<tool_call>\n{"name": "a", "argu', "length", "cut off"),
        ("Use tools.", "<|tool_call>call:a{", "stop", "malformed"),
        (
            "Use tools.",
            Message("assistant", "<tool_call>{", tool_calls=[ToolCall("a", "b", "{}")]),
            "length",
            "cut off",
        ),
    ],
)
def test_a_command_that_was_never_run_is_found(system, reply, finish, why):
    messages = [Message("system", system), Message("assistant", reply) if isinstance(reply, str) else reply]
    assert unrun_calls(make_rollout([make_call([1], [2], messages=messages, finish=finish)])) == [why]


def test_a_block_in_another_language_was_run_if_a_result_came():
    call = make_call([1], [2], messages=[Message("system", FENCED), Message("assistant", "```python\nprint(1)\n```")])
    assert unrun_calls(make_rollout([call], last_messages=[Message("user", "1")])) == [None]


def test_runs_get_distinct_names_and_a_parent_folders_new_run_joins_them(tmp_path):
    for name in ("a/run", "b/run", "b/other"):
        write_run(tmp_path / name, [])
    (tmp_path / "b/notes").mkdir()
    runs = RunSet([tmp_path / "a/run", tmp_path / "b", tmp_path / "b/../a/run"])
    assert list(runs.all()) == ["a/run", "other", "b/run"]
    write_run(tmp_path / "b/new", [])
    assert list(runs.all())[3:] == ["new"]
    assert (RunSet([tmp_path / "a/run"]).is_single, RunSet([tmp_path / "a"]).is_single) == (True, False)


def test_a_calibration_of_runs_elsewhere_opens_them(tmp_path):
    folder = shutil.copytree(FIXTURES / "calibration-v1/calibration", tmp_path / "calibration")
    state = json.loads((folder / "calibration.json").read_text())
    state["runs"] = {side: str((folder / side).rename(tmp_path / f"{side}-eval")) for side in ("strong", "small")}
    (folder / "calibration.json").write_text(json.dumps(state))
    with viewing(folder) as viewer:
        assert [run["name"] for run in viewer.get("comparison")["runs"]] == ["strong-eval", "small-eval"]
        assert viewer.get("status", run="small-eval")["rollouts"]
