"""What is settled about scoring before Ray starts."""

import os
import shutil
from pathlib import Path

import pytest

from clawtree.api import InputError, load_settings
from clawtree.core.storage.rollout_log import RolloutLog
from clawtree.jobs.plan import plan as planning
from clawtree.jobs.plan.plan import prepare
from tests.support.judge import JUDGE_KEY, running_judge
from tests.support.paths import FIXTURES
from tests.support.records import make_rollout
from tests.support.rollouts import write_task


@pytest.fixture
def planned(tmp_path, tiny_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLAWTREE_JUDGE_KEY", JUDGE_KEY)
    write_task(tmp_path / "mixed", rules=[{"rule": "Is it polite?"}])
    shutil.rmtree(write_task(tmp_path / "judged", rules=[{"rule": "Is it polite?"}]) / "reward")
    Path("mine.py").write_text("def score(attempt): return 1\ndef two(a, b): ...\nvalue = 3\n")
    Path("torn.py").write_text("\nimport nothing_like_it\n")
    common = [f"model={tiny_model}", "tasks=mixed", "run.dir=run", "sandbox=bubblewrap"]
    return lambda *words: prepare("eval", load_settings(None, [*common, *words]))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", r"mixed has a rubric.*judge=URL.*verifier.rubrics=false"),
        ("tasks=judged verifier.rubrics=false", "judged has only a rubric"),
        ("judge=gpt-5", "is not a URL"),
        ("judge=http://me:secret@127.0.0.1/v1", "^judge must hold no user name"),
        ("verifier.judge_model=wise", "add judge=URL"),
        ("verifier.code_weight=2", "give 0 to 1"),
        ("verifier=mine", "file.py:name"),
        ("verifier.rubrics=no verifier=missing.py:score", "missing.py cannot be read"),
        ("verifier.rubrics=no verifier=mine.py:other", "defines no `other`"),
        ("verifier.rubrics=no verifier=mine.py:two", r"def two\(attempt\)"),
        ("verifier.rubrics=no verifier=mine.py:value", "cannot be a verifier"),
        ("verifier.rubrics=no verifier=torn.py:score", "torn.py, line 2: ModuleNotFoundError"),
    ],
)
def test_wrong_scoring_is_refused(planned, words, message):
    with pytest.raises(InputError, match=message), planned(*words.split()):
        pass
    assert not Path("run").exists()


def test_the_judge_is_tried_first_and_its_key_is_kept_to_the_plan(planned, monkeypatch):
    with running_judge() as judge:
        with planned(f"judge={judge.url}") as plan:
            assert (plan.scoring.judge_key, plan.scoring.settings.judge_model) == (JUDGE_KEY, "wise")
            assert JUDGE_KEY not in f"{dict(os.environ)}{plan}{plan.folder.config.read_text()}"
        judge.models = ["a", "b"]
        with pytest.raises(InputError, match=r"judge_model=NAME.*a, b"), planned(f"judge={judge.url}"):
            pass
        monkeypatch.setenv("CLAWTREE_JUDGE_KEY", "wrong")
        with pytest.raises(InputError, match="refuses the key"), planned(f"judge={judge.url}"):
            pass
    with pytest.raises(InputError, match="cannot be reached"), planned(f"judge={judge.url}"):
        pass


def test_a_run_resumes_only_with_the_same_scoring(planned):
    with planned("verifier.rubrics=false") as plan:
        log = RolloutLog(plan.folder.path)
        log.append(make_rollout(score=1.0))
        log.close()
    for word in ("verifier.averaging=published", "verifier.code_weight=0.5", "verifier.name=mine.py:score"):
        with pytest.raises(InputError, match=f"with {word.split('=')[0]}="), planned("verifier.rubrics=false", word):
            pass
    with planned("verifier.rubrics=false", "verifier.judge_concurrency=2", "rollouts.keep_workspaces=true") as plan:
        assert plan.scoring.settings.averaging == "reward"


def test_a_run_from_before_these_settings_goes_on_with_the_averaging_that_it_had(tmp_path, monkeypatch):
    run = shutil.copytree(FIXTURES / "run-v1", tmp_path / "run")
    settings = load_settings(run / "config.yaml", [f"run.dir={run}"])
    monkeypatch.setattr(planning, "_resolve_model", lambda job, settings: (settings.model, settings.context))
    monkeypatch.setattr(planning, "_plan_rollouts", lambda *_: (None, None))  # Neither is in the fixture.
    for _ in range(2):
        with prepare("train", settings) as plan:
            assert plan.scoring.settings.averaging == "published"
