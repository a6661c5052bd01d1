from dataclasses import asdict

import pytest
import yaml

from clawtree.api import InputError, load_settings
from clawtree.jobs.recipe import RECIPES


def test_overrides_shorthands_and_types():
    overrides = ["harness=claude-code", "learner.lr=1e-5", "tasks=my tasks/a=b", "tasks.heldout=", "model=007"]
    settings = load_settings("demo", overrides)
    assert (settings.harness.name, settings.harness.max_turns, settings.learner.lr) == ("claude-code", 2, 1e-5)
    assert (settings.tasks.source, settings.tasks.heldout, settings.model) == ("my tasks/a=b", None, "007")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_as_windows_saves_it(tmp_path, encoding):
    text = (RECIPES / "demo.yaml").read_text().replace("steps:", "\nSteps:").replace("false", "FALSE").replace(
        "brief", "Brief"
    ) + "sandbox:\n"
    (tmp_path / "demo.YAML").write_text(text, encoding, newline="\r\n")
    assert load_settings(tmp_path / "demo.YAML") == load_settings("demo")


def test_several_harnesses_as_a_list(tmp_path):
    (tmp_path / "mix.yaml").write_text("harness:\n  name: [Codex, Mine.yaml]\n  weights:\n    - 3\n    - 1\n")
    harness = load_settings(tmp_path / "mix.yaml").harness
    assert harness == load_settings(None, ["harness=[codex, Mine.yaml]", "harness.weights=3,1"]).harness
    assert (harness.names, harness.shares) == (["codex", "Mine.yaml"], [3, 1])


def test_stored_settings_are_a_recipe(tmp_path):
    settings = load_settings("demo", ["endpoint=http://localhost:1", "run.dir=é: x"])
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(asdict(settings)))
    assert load_settings(tmp_path / "config.yaml") == settings
    assert settings.endpoint.url == "http://localhost:1/v1"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stpes=3", "did you mean `steps`"),
        ("lr=3", "did you mean `learner.lr` or `sft.lr`"),
        ("harnes=shell", "did you mean `harness`"),
        ("steps=many", "give a whole number"),
        ("steps=0", "above 0"),
        ("steps=", "give a whole number"),
        ("learner.lr=nan", "give a number"),
        ("harness=vim", "use one of: shell, claude-code"),
        ("harness=[codex,vim]", "harness=vim is not known"),
        ("harness.weights=[1,2]", "one number above 0 for each"),
        ("algorithm.labels=[main,other]", "use one of: main, subagent"),
        ("algorithm.group_size=1", "2 or more"),
        ("endpoint=http://[::1:8000", "not a URL"),
        ("endpoint=localhost:8000", "not a URL"),
        ("endpoint=http://me:secret@localhost", "CLAWTREE_ENDPOINT_KEY"),
        ("model=${oc.env:HOME}", "placeholder"),
        ("steps", "write key=value"),
    ],
)
def test_a_wrong_override_names_the_fix(override, message):
    with pytest.raises(InputError, match=message):
        load_settings("demo", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps: 1\n\tseed: 2", "line 2: not YAML"),
        ("steps: 1\nsteps: 2", "line 2: `steps` is given twice"),
        ("seed: 1\nmodel: [a, b]", "line 2: `model` takes one value"),
        ("learner:\n  rate: 1", "no setting `learner.rate`"),
        ("- steps", "must hold `key: value`"),
    ],
)
def test_a_wrong_recipe_names_its_file(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"mine\.yaml.*{message}"):
        load_settings(tmp_path / "mine.yaml")
