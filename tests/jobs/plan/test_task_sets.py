"""Choosing a run's tasks: sources, patterns, held-out shares and unreadable tasks."""

import re

import pytest

from clawtree.api import InputError, load_settings
from clawtree.bench.tasks.mixture import sources_of
from clawtree.cli.commands.evaluation import _choose_tasks
from clawtree.jobs.config.job_table import JOBS
from clawtree.jobs.plan.plan import prepare
from clawtree.jobs.plan.private_paths import private_paths
from clawtree.jobs.plan.task_sets import load_task_sets
from tests.bench.formats.samples import jsonl
from tests.support.evaluations import score_run
from tests.support.rollouts import write_task
from tests.support.tables import planned, write_sums


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sums(tmp_path / "sums.jsonl", 10)
    write_sums(tmp_path / "test.jsonl", 3, first=50)
    write_task(tmp_path / "chores/easy-1", metadata={"category": "files", "level": 1})
    write_task(tmp_path / "chores/easy-2", metadata={"category": "text", "level": 2})
    write_task(tmp_path / "chores/judged", rules=["Is polite"], metadata={"category": "text"})
    (tmp_path / "reward.py").write_text("def score(attempt):\n    return 0\n")


def ids(tasks):
    return [task.id for task in tasks]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["tasks.include=easy-*"], ["easy-1", "easy-2"]),
        (["tasks.include=text", "tasks.exclude=judged"], ["easy-2"]),
        (["tasks.include=[level=2,easy-1]"], ["easy-1", "easy-2"]),
        (["tasks.exclude=files", "tasks.limit=1"], ["easy-2"]),
    ],
)
def test_patterns_choose_tasks_and_the_others_need_nothing(words, expected):
    _, sets = planned("eval", "tasks=chores", *words)
    assert (ids(sets.tasks), "judge" in sets.tasks.needs) == (expected, False)


def test_a_pattern_that_matches_nothing_is_named(caplog):
    _, sets = planned("eval", "tasks=sums.jsonl", "tasks.exclude=[answer=?,eesy]")
    assert ids(sets.tasks) == ["task_00009"]
    assert re.findall("pattern `(.*)`", caplog.text) == ["eesy"]
    with pytest.raises(InputError, match="leave no task"):
        planned("eval", "tasks=chores", "tasks.include=eesy")


@pytest.mark.parametrize("source", ["chores", "rows.jsonl"])
def test_only_training_skips_unreadable_tasks_unasked(tmp_path, caplog, source):
    (tmp_path / "chores/judged/data_entry.json").write_text("{")
    jsonl(tmp_path / "rows.jsonl", *({"prompt": "a", "answer": 1},) * 2, {"prompt": "b", "task_id": "judged"})
    words = [f"tasks={source}", *["verifier=math"] * (source != "chores")]
    with pytest.raises(InputError, match=r"1 of 3 tasks cannot be read.*tasks.skip_unreadable=true"):
        planned("eval", *words)
    for job, more in [("train", []), ("eval", ["tasks.skip_unreadable=true"])]:
        caplog.clear()
        _, sets = planned(job, *words, *more)
        assert (len(sets.tasks), [each.id for each in sets.skipped]) == (2, ["judged"])
        assert re.search("1 of the 3 tasks .* are skipped: judged", caplog.text)
    assert not planned("eval", *words, "tasks.exclude=judged")[1].skipped


def test_eval_scores_the_share_that_training_held_out_and_collect_does_not():
    words = ["tasks=sums.jsonl", "tasks.heldout_fraction=0.3"]
    _, training = planned("train", *words, "seed=5")
    assert ids(planned("eval", *words)[1].tasks) == ids(training.heldout)
    assert ids(planned("collect", *words)[1].tasks) == ids(training.tasks)
    assert (len(training.heldout), len({*ids(training.tasks), *ids(training.heldout)})) == (3, 10)


def test_no_pattern_moves_a_trained_task_among_the_held_out():
    words = ["tasks=sums.jsonl", "tasks.heldout_fraction=0.3"]
    _, whole = planned("train", *words)
    for gone in (f"task_{number:05d}" for number in range(10)):
        _, sets = planned("train", *words, f"tasks.exclude={gone}")
        assert ids(sets.heldout) == [name for name in ids(whole.heldout) if name != gone]
        assert ids(sets.tasks) == [name for name in ids(whole.tasks) if name != gone]


def test_what_the_run_excludes_stays_out_of_a_source_with_patterns_of_its_own(tmp_path):
    (tmp_path / "mix.yaml").write_text("tasks: {sources: [{source: chores, exclude: judged}]}")
    _, sets = planned("train", "tasks.exclude=easy-1", recipe="mix.yaml")
    assert ids(sets.tasks) == ["chores/easy-2"]


def test_the_short_form_pairs_sources_with_their_weights_and_heldout_tasks():
    words = ["tasks.weights=[3,1]", "tasks=[sums.jsonl,shell:train]", "tasks.heldout=[test.jsonl,shell:heldout]"]
    settings, sets = planned("train", *words, "verifier=math", "tasks.limit=2")
    assert [(each.name, each.weight, each.harnesses) for each in sources_of(sets.tasks)] == [
        ("sums", 3, {"chat": 1}),
        ("shell", 1, {"shell": 1}),
    ]
    assert [entry.verifier for entry in settings.tasks.sources] == ["math", None]
    assert (ids(sets.heldout)[0], sets.heldout[0].prompt, len(sets.heldout)) == ("sums/task_00000", "50 + 1?", 4)
    assert {"sums.jsonl", "test.jsonl"} <= {path.name for path in private_paths(settings)}


RECIPE = """
tasks:
  heldout_temperature: 0
  sources:
    - {name: maths, source: sums.jsonl, heldout: test.jsonl, verifier: math, weight: 2}
    - {source: chores, exclude: judged, harness: [shell, codex], verifier: "reward.py:score"}
harness: {name: [codex, shell], weights: [3, 1]}
"""


async def test_a_recipes_sources_are_stored_as_a_recipe_and_fixed(tmp_path, tiny_model):
    (tmp_path / "mix.yaml").write_text(RECIPE.replace("verifier: math", "verifier: math, harness: chat"))
    _, sets = planned("train", recipe="mix.yaml")
    assert [dict(source.harnesses) for source in sources_of(sets.tasks)] == [{"chat": 1}, {"shell": 1, "codex": 3}]

    words = [f"model={tiny_model}", "tasks=[sums.jsonl,chores]", "tasks.exclude=judged", "verifier=exact", "run.dir=r"]
    words.append("tasks.heldout=test.jsonl")
    await score_run("train", words, lambda a: 1.0)
    with prepare("train", load_settings("r/config.yaml")) as plan:
        assert [str(each) for each in plan.scoring.by_source.values()] == ["exact", "None", "exact"]
        assert (plan.harnesses, ids(plan.heldout)[0]) == (["chat", "shell"], "test/task_00000")
    with pytest.raises(InputError, match=r"holds a run with tasks.sources=.*weight=1.0.*weight=2.0"):
        await score_run("train", [*words, "tasks.weights=[2,1]"], lambda a: 1.0)


def test_eval_of_a_recipe_scores_each_sources_heldout_tasks(tmp_path):
    (tmp_path / "mix.yaml").write_text(RECIPE)
    settings = load_settings("mix.yaml")
    _choose_tasks(settings, [])
    tasks = load_task_sets(JOBS["eval"], settings).tasks
    assert (tasks[0].id, tasks[0].prompt, len(tasks)) == ("maths/task_00000", "50 + 1?", 3)
    assert settings.sampling.temperature == 0

    (tmp_path / "share.yaml").write_text("tasks: {source: sums.jsonl, heldout_fraction: 0.2}")
    for overrides, count in [([], 2), (["tasks=test.jsonl"], 3)]:
        settings = load_settings("share.yaml", overrides)
        _choose_tasks(settings, overrides)
        assert len(load_task_sets(JOBS["eval"], settings).tasks) == count


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tasks=sums.jsonl", "is a table, which has nothing to score it by; add verifier=exact"),
        ("tasks=[sums.jsonl,shell:train]", "sums.jsonl is a table, which has nothing to score it by"),
        ("tasks=sums.jsonl verifier=math tasks.answer=gold", "no column `gold`.*out of: answer"),
        ("tasks=shell:train verifier=math", "tasks.answer=COLUMN"),
        ("tasks=chores harness=chat", "needs a workspace"),
        ("tasks=[sums.jsonl,test.jsonl] tasks.weights=[1]", "one number for each of the sources"),
        ("tasks=[sums.jsonl,sums.jsonl]", "each with its own `name`"),
        ("tasks=[shell:train,apps:train]", "cannot be one of several sources"),
        ("tasks=sums.jsonl tasks.heldout=test.jsonl tasks.heldout_fraction=0.1", "both hold tasks out"),
        ("tasks=sums.jsonl tasks.curriculum=true algorithm=ppo algorithm.group_size=1", "raise algorithm.group_size"),
    ],
)
def test_a_mistake_names_its_fix(words, message):
    with pytest.raises(InputError, match=message), prepare("train", load_settings(None, words.split())):
        pass


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{source: a, wieght: 2}", "line 2: a source has no `wieght`; it takes source, name, weight"),
        ("{source: a, weight: much}", "numbers for each source's weight"),
        ("{source: a, limit: [1]}", "takes one value"),
        ("{source: a, name: b/c}", "cannot be called"),
        ("{verifier: math}", "names no tasks"),
    ],
)
def test_a_mistake_in_a_recipes_source_names_its_fix(tmp_path, entry, message):
    (tmp_path / "mix.yaml").write_text(f"tasks:\n  - {entry}\n")
    with pytest.raises(InputError, match=message):
        load_settings("mix.yaml")
