from dataclasses import asdict

import pytest
import yaml

from clawtree.api import InputError, load_settings
from clawtree.jobs.config.recipe import RECIPES
from clawtree.jobs.config.settings import show_setting


def test_overrides_shorthands_and_types():
    overrides = ["harness=claude-code", "learner.lr=1e-5", "tasks=my tasks/a=b", "tasks.heldout=", "model=007"]
    settings = load_settings("demo", overrides)
    assert (settings.harness.name, settings.harness.max_turns, settings.learner.lr) == (["claude-code"], 2, 1e-5)
    assert (settings.tasks.source, settings.tasks.heldout, settings.model) == ("my tasks/a=b", None, "007")


def test_a_recipe_as_windows_saves_it(tmp_path):
    text = (RECIPES / "demo.yaml").read_text().replace("steps:", "\nSteps:").replace("false", "FALSE").replace(
        "brief", "Brief"
    ) + "sandbox:\n"
    (tmp_path / "demo.YAML").write_text(text, "utf-8-sig", newline="\r\n")
    assert load_settings(tmp_path / "demo.YAML") == load_settings("demo")
    (tmp_path / "demo.YAML").write_text(text, "utf-16")
    with pytest.raises(InputError, match="save it as UTF-8"):
        load_settings(tmp_path / "demo.YAML")


def test_several_harnesses_as_a_list(tmp_path):
    (tmp_path / "mix.yaml").write_text("harness:\n  name: [Codex, Mine.yaml]\n  weights:\n    - 3\n    - 1\n")
    harness = load_settings(tmp_path / "mix.yaml").harness
    assert harness == load_settings(None, ["harness=[codex, Mine.yaml]", "harness.weights=3,1"]).harness
    assert (harness.name, harness.shares) == (["codex", "Mine.yaml"], [3, 1])


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("a", ["a"]),
        ("a,b", ["a", "b"]),
        ('"a,b"', ["a", "b"]),
        ("[a, b,]", ["a", "b"]),
        ("[]", []),
        ("null", []),
        ("['a,b', 'c']", ["a,b", "c"]),
        ('[c, "a,b"]', ["c", "a,b"]),
        ("it's.jsonl,b", ["it's.jsonl", "b"]),
        ("[http://[::1]:1, b]", ["http://[::1]:1", "b"]),
    ],
)
def test_the_short_forms_of_a_list(text, items):
    assert load_settings(None, [f"sft.data={text}"]).sft.data == items
    assert load_settings(None, [f"sft.data={show_setting(items)}"]).sft.data == items


def test_an_item_of_a_yaml_list_keeps_its_comma(tmp_path):
    (tmp_path / "mine.yaml").write_text("sft:\n  data:\n    - math, hard.jsonl\n    - b.jsonl\n")
    assert load_settings(tmp_path / "mine.yaml").sft.data == ["math, hard.jsonl", "b.jsonl"]


def test_a_stored_run_with_comma_separated_lists_loads_as_lists(tmp_path):
    (tmp_path / "config.yaml").write_text(
        "harness: {name: 'codex,shell', weights: '3,1'}\nalgorithm: {labels: main}\n"
        "engine: {urls: null}\nlearner: {lora_targets: null}\ndevices: {addresses: ''}\n"
    )
    words = ["run.name=config", "harness=[codex,shell]", "harness.weights=[3,1]"]
    assert load_settings(tmp_path / "config.yaml") == load_settings(None, words)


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
        ("teacher=a", "did you mean `algorithm.teacher`"),
        ("sandbox.pip=a", "`sandbox.pip`; docs/settings.md lists"),
        ("algorithm.length_penalty=1", "length_penalty=1.0 is out of range"),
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
        ("extends=demo", "belongs in a recipe's file"),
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
        ("extends: gone.yaml", "extends `gone.yaml`, and there is no .*gone.yaml; .* one of: .*demo"),
        ("extends: [demo, gui-demo]", "`extends` takes one value"),
        ("extends: ./mine.yaml", "remove one `extends`"),
        ("extends:", "an empty `extends`"),
        ("extend: demo", "did you mean `extends`"),
    ],
)
def test_a_wrong_recipe_names_its_file(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"mine\.yaml.*{message}"):
        load_settings(tmp_path / "mine.yaml")


def test_recipes_extend_in_a_chain_from_their_own_folders(tmp_path):
    (tmp_path / "bases").mkdir()
    (tmp_path / "bases/demo.yaml").write_text("extends: Demo\nsteps: 3\nseed: 4\ntasks:\n  heldout:\n")
    (tmp_path / "bases/lab.yaml").write_text(
        "seed: 5\nharness: codex\nextends: demo.yaml\nrun: {name: a, dir: b, mirror: c}"
    )
    (tmp_path / "mine.yaml").write_text("extends: bases/lab.yaml\nlearner:\n  lr: 0.5\n")
    settings = load_settings(tmp_path / "mine.yaml", ["steps=9"])
    changes = ["steps=9", "seed=5", "harness=codex", "learner.lr=0.5", "tasks.heldout=", "run.name=mine"]
    assert settings == load_settings("demo", changes)


def test_a_fault_in_a_base_names_the_base(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: base.yaml")
    (tmp_path / "base.yaml").write_text("steps: many")
    with pytest.raises(InputError, match=r"base\.yaml: steps=many"):
        load_settings(tmp_path / "mine.yaml")
    (tmp_path / "base.yaml").write_text("extends: mine.yaml")
    with pytest.raises(InputError, match=r"loop: .*mine\.yaml -> .*base\.yaml -> .*mine\.yaml"):
        load_settings(tmp_path / "mine.yaml")
