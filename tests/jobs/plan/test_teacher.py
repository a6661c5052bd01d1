import json
import shutil

import pytest

from clawtree.core.errors import InputError
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.plan.estimate import estimate
from clawtree.jobs.plan.teacher import resolve_teacher


def changed(model, folder, name, change):
    shutil.copytree(model, folder / "teacher")
    path = folder / "teacher" / name
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))
    return str(path.parent)


def swap_two_tokens(tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("tokenizer.json", swap_two_tokens, "another tokenizer than the model, in which 2 tokens differ, such as 'a'"),
        ("config.json", lambda config: config.update(vocab_size=config["vocab_size"] - 1), "the model can sample"),
        ("config.json", lambda config: config.update(max_position_embeddings=64), "give at most 64"),
        ("config.json", lambda config: config.update(quantization_config={"bits": 4}), "is quantised"),
    ],
)
def test_a_teacher_that_cannot_read_the_policys_tokens_is_refused(tiny_model, tmp_path, name, change, message):
    with pytest.raises(InputError, match=rf"^algorithm\.teacher=.*{message}"):
        resolve_teacher(changed(tiny_model, tmp_path, name, change), tiny_model, 100)


def test_a_teacher_may_have_more_outputs_and_a_relative_path(tiny_model, tmp_path, monkeypatch):
    folder = changed(
        tiny_model, tmp_path, "config.json", lambda config: config.update(vocab_size=config["vocab_size"] + 8)
    )
    monkeypatch.chdir(tmp_path)
    assert resolve_teacher("teacher", tiny_model, 100) == folder


def test_the_estimate_counts_each_workers_share_of_the_teacher(tiny_model, tmp_path):
    teacher = changed(tiny_model, tmp_path, "config.json", lambda config: config.update(intermediate_size=10**7))
    alone, taught, as_policy = (
        estimate(model, load_settings("demo", ["learner.workers=4", *overrides]), 100, "bfloat16")
        for model, overrides in ((tiny_model, []), (tiny_model, [f"algorithm.teacher={teacher}"]), (teacher, []))
    )
    assert taught.learner_idle_gb - alone.learner_idle_gb == pytest.approx(as_policy.parameters * 2e-9 / 4, abs=2e-3)
    assert taught.learner_gb > taught.learner_idle_gb + alone.learner_gb
