import json
import shutil
import subprocess
import sys

import pytest

from clawtree.api import InputError
from clawtree.cli.commands.evaluation import show_comparison
from clawtree.core.storage.run_folder import RunFolder
from clawtree.jobs.evaluate.comparison import compare
from tests.support.evaluations import score_run
from tests.support.rollouts import write_task


async def test_two_evaluations_are_paired_by_task_and_the_rest_is_set_apart(tmp_path, tiny_model, capsys):
    scores = {
        "a": {"up": 0.0, "down": 1.0, "same": 0.5, "edited": 0.0, "lost": 0.0, "old": 0.0},
        "b": {"up": 1.0, "down": 0.75, "same": 0.5, "edited": 1.0, "lost": None, "new": 1.0},
    }
    for side, own in scores.items():
        for task in own:
            category = "\x1b[1m表" if task == "up" else "rest"
            prompt = side if task == "edited" else "Do it."
            write_task(tmp_path / f"tasks-{side}" / task, user_query=prompt, metadata={"category": category})
        words = [f"model={tiny_model}", f"tasks={tmp_path}/tasks-{side}", f"run.dir={tmp_path}/{side}"]
        words += ["tasks.attempts=2", "learner.lr=1"] * (side == "b")
        await score_run("eval", words, lambda a, own=own: own[a.task.id])

    code = "import sys; sys.modules.update(ray=None, torch=None); from clawtree.cli.main import main; main()"
    command = [sys.executable, "-c", code, "compare", "a", "b", "--json"]
    result = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout)
    overall = result["overall"]
    assert [overall[key] for key in ("tasks", "a", "b", "difference")] == [3, 0.5, 0.75, 0.25]
    assert [overall[key] for key in ("wins", "losses", "ties", "p_value")] == [1, 1, 1, 1] and overall["low"] < 0
    assert [own["difference"] for own in result["by_category"].values()] == [1, -0.125]
    assert [task["id"] for task in result["tasks"]] == ["up", "down", "same"]
    apart = [result[key] for key in ("only_a", "only_b", "changed", "unscored")]
    assert apart == [["old"], ["new"], ["edited"], ["lost"]]
    assert set(result["settings"]) == {"tasks.source", "tasks.attempts"}

    show_comparison(result)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"up [1m表 0.000 1.000 +1.000", "tasks.attempts 1 2", "content differs 1 edited"} <= set(lines)


async def test_a_harness_that_one_run_lost_on_a_task_is_left_out_of_both(tmp_path, tiny_model):
    (tmp_path / "mine.yaml").write_text("command: 'true'")
    words = [f"model={tiny_model}", "tasks=shell:heldout", "tasks.limit=2", f"harness=shell,{tmp_path}/mine.yaml"]
    await score_run("eval", [*words, f"run.dir={tmp_path}/a"], lambda a: float(a.harness == "shell"))
    await score_run(
        "eval", [*words, f"run.dir={tmp_path}/b"], lambda a: float(a.harness == "shell") if a.group else None
    )
    assert [(task["a"], task["b"]) for task in compare(tmp_path / "a", tmp_path / "b")["tasks"]] == [(0, 0), (0.5, 0.5)]


async def test_each_harness_of_both_runs_is_compared_on_the_tasks_that_it_scored(tmp_path, tiny_model, capsys):
    scores = {
        "a": {"shell": [0.0, 0.5, 0.5], "mine": [1.0, 1.0, 0.0], "lost": [1.0] * 3, "old": [1.0] * 3},
        "b": {"shell": [1.0, 0.5, 1.0], "mine": [0.5, None, 0.0], "lost": [None] * 3},
    }
    for name in ("mine", "lost", "old"):
        (tmp_path / f"{name}.yaml").write_text("command: 'true'")
    for number in range(3):
        write_task(tmp_path / "tasks" / str(number), user_query=f"Do {number}.")
    for side, own in scores.items():
        harnesses = ",".join(name if name == "shell" else f"{tmp_path}/{name}.yaml" for name in own)
        words = [f"model={tiny_model}", f"tasks={tmp_path}/tasks", f"harness={harnesses}", f"run.dir={tmp_path}/{side}"]
        await score_run("eval", words, lambda a, own=own: own[a.harness][int(a.task.id)])

    result = compare(tmp_path / "a", tmp_path / "b")
    found = {name: (own["tasks"], own["difference"]) for name, own in result["by_harness"].items()}
    assert found == {"shell": (3, 0.5), "mine": (2, -0.25)}
    show_comparison(result)
    assert "harness mine 2 0.500 0.250 -0.250" in " ".join(capsys.readouterr().out.split())


async def test_a_training_run_is_compared_at_its_last_or_a_named_step(tmp_path, tiny_model):
    run, scores = tmp_path / "run@home", {0: 0.9, 2: 0.75, 4: 0.5}
    words = [f"model={tiny_model}", "tasks=shell:train", "tasks.heldout=shell:heldout", "tasks.limit=2"]
    await score_run("train", [*words, f"run.dir={run}"], lambda a: scores[a.version], versions=(0, 2, 4))
    for name, step in (("", 4), ("@last", 4), ("@best", 2), ("@0", 0)):
        result = compare(f"{run}@0", f"{run}{name}")
        assert (result["b"]["step"], result["overall"]["b"], result["settings"]) == (step, scores[step], {})
    with pytest.raises(InputError, match="not scored at step 3; name one of: 0, 2, 4"):
        compare(f"{run}@3", run)
    with pytest.raises(InputError, match="give a number, `best` or `last`"):
        compare(f"{run}@first", run)

    other = shutil.copytree(tiny_model, tmp_path / "other")
    words = [f"model={other}", "tasks=shell:heldout", "tasks.limit=2", f"run.dir={tmp_path}/eval", "steps=3"]
    await score_run("eval", words, lambda a: 0.25)
    result = compare(tmp_path / "eval", run)
    assert (result["overall"]["difference"], set(result["settings"])) == (0.25, {"model"})
    with pytest.raises(InputError, match="has no steps; leave out @2"):
        compare(f"{tmp_path}/eval@2", run)
    words = [f"model={other}", "tasks=shell:train", "tasks.limit=2", f"run.dir={tmp_path}/apart"]
    await score_run("eval", words, lambda a: 0.25)
    with pytest.raises(InputError, match="no task in common"):
        compare(tmp_path / "apart", run)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (None, "not a run folder"),
        ("serve", "a run of `serve`"),
        ("eval", "no score yet"),
        ("train", "no held-out score"),
    ],
)
def test_a_folder_with_nothing_to_compare_is_named(tmp_path, job, message):
    if job:
        with RunFolder(tmp_path, job):
            pass
    with pytest.raises(InputError, match=message):
        compare(tmp_path, tmp_path)
