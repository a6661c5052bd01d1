import json
import shutil
from collections import Counter
from pathlib import Path
from statistics import fmean

import psutil
import pytest
import torch
from peft import PeftModel
from safetensors import safe_open
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForCausalLM, AutoTokenizer

from clawtree.actors.harness.catalogue import HARNESSES
from clawtree.actors.runtime.forking.server import TITLE
from clawtree.api import export, read_rollouts
from clawtree.core.storage.checkpoints import list_checkpoints
from clawtree.jobs.config.recipe import read_recipe
from clawtree.jobs.evaluate.comparison import compare
from tests.support.commands import alive, listening_hosts, metrics, named, run_json, started, wait_until
from tests.support.models import ARCHITECTURES, save_model


@pytest.mark.slow
def test_train_stop_resume_and_export(tmp_path, recipe, tiny_model, shared_ray, subtests):
    run = tmp_path / "runs/tiny"
    words = ["train", recipe, "steps=8", "proxy.replicas=2", "ray.dashboard=true"]
    words += ["run.eval_every=3", "run.keep_checkpoints=1", "run.keep_best=2"]
    with started(tmp_path, *words) as running:
        running.wait_until(lambda: metrics(run))
        family = running.family()
        for title in ("Sandbox", "Harness", "RolloutWorker", "Engine", "Buffer", "Learner"):
            assert len(named(family, title)) == 1
        assert len(named(family, "ServeReplica")) == 2
        assert listening_hosts(family) == {"127.0.0.1"}
        with subtests.test("all actors are forks, and only those that compute have PyTorch"):
            check_imports(psutil.Process(running.process.pid), family)
        running.wait_until(lambda: len(metrics(run)) >= 2)
        family += running.family()
        assert running.press_ctrl_c() == 130, running.errors
        assert not alive(family)
        assert "3 of the 3 held-out tasks overlap" in running.errors
    before = metrics(run)
    assert list_checkpoints(run)[-1].step == len(before) < 8

    summary = run_json(tmp_path, *words, ray=shared_ray)
    with subtests.test("the resume keeps every step and rollout"):
        check_resumed(run, summary, before)
    with subtests.test("held-out scores choose the checkpoints"):
        check_heldout(run, summary, tmp_path / "best")
    with subtests.test("the steps are exact, shared and fresh"):
        check_steps(run, summary)
    with subtests.test("the export is a trained model"):
        check_export(run, tmp_path, tiny_model)


def check_imports(driver, family):
    computing = {*named(family, "Engine"), *named(family, "Learner")}
    titles = ("Sandbox", "Harness", "RolloutWorker", "Buffer", "ServeController", "ServeReplica")
    others = {process for title in titles for process in named(family, title)}
    actors = computing | others
    assert all(" ".join(actor.parent().cmdline()).startswith(TITLE) for actor in actors)
    with_torch = {each for each in (driver, *actors) if "libtorch" in Path(f"/proc/{each.pid}/maps").read_text()}
    assert with_torch == computing


def check_resumed(run, summary, before):
    lines = metrics(run)
    assert [line["step"] for line in lines] == list(range(1, 9))
    assert all(old.items() <= new.items() for old, new in zip(before, lines, strict=False))
    assert summary == json.loads((run / "summary.json").read_text())
    rollouts = list(read_rollouts(run))
    assert (summary["steps"], summary["scored"], summary["faulted"]) == (8, len(rollouts), 0)


def check_heldout(run, summary, target):
    lines = metrics(run)
    evaluated = [rollout for rollout in read_rollouts(run) if rollout.phase == "eval"]
    assert Counter(rollout.version for rollout in evaluated) == {0: 3, 3: 3, 6: 3, 8: 3}
    assert all({v for call in rollout.calls for v in call.versions} == {rollout.version} for rollout in evaluated)
    heldout = {step: fmean(r.score for r in evaluated if r.version == step) for step in (0, 3, 6, 8)}
    assert {entry["step"]: entry["overall"]["mean_score"]["value"] for entry in summary["heldout"]} == heldout
    assert (summary["heldout_before"], summary["heldout_after"]) == (heldout[0], heldout[8])
    assert [line.get("heldout") for line in lines] == [heldout.get(step) for step in range(1, 9)]
    _, second, best = sorted((3, 6, 8), key=heldout.get)
    assert summary["best_step"] == best == export(run, target, "best")
    assert {checkpoint.step for checkpoint in list_checkpoints(run)} == {best, second, 8}
    assert compare(f"{run}@0", run)["overall"]["difference"] == pytest.approx(heldout[8] - heldout[0])
    curves = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [point.step for point in curves.Scalars("heldout")] == list(heldout)


def check_steps(run, summary):
    assert 0 < summary["logprob_gap"] < 1e-3
    assert 0 < summary["tokens"]["forest"] < summary["tokens"]["chains"] <= summary["tokens"]["calls"]
    assert max(line["max_staleness"] for line in metrics(run)) <= 1
    assert list_checkpoints(run)[-1].position.admitted == 16

    curves = EventAccumulator(str(run / "tensorboard")).Reload()
    for tag in ("reward", "entropy", "kl", "clip_fraction", "grad_norm", "reply_length", "end/length"):
        assert [point.step for point in curves.Scalars(tag)] == list(range(1, 9))


def check_export(run, tmp_path, tiny_model):
    assert run_json(tmp_path, "export", run, "exported")["step"] == 8
    trained, original = (AutoModelForCausalLM.from_pretrained(path) for path in (tmp_path / "exported", tiny_model))
    assert not torch.equal(trained.lm_head.weight, original.lm_head.weight)
    assert AutoTokenizer.from_pretrained(tmp_path / "exported").chat_template


@pytest.mark.long
def test_ppo_on_a_mixture_of_experts_outlives_one_of_two_workers_and_resumes_on_one_from_its_mirror(tmp_path, recipe):
    model = save_model(tmp_path / "moe", "qwen3_moe", **ARCHITECTURES["qwen3_moe"])
    run = tmp_path / "runs/tiny"
    words = ["train", recipe, f"model={model}", "algorithm=ppo", "algorithm.value_warmup=1", "algorithm.group_size=1"]
    words += [f"run.mirror={tmp_path}/mirror", "run.eval_every=1"]
    sharded = ["steps=1000", "learner.workers=2", "learner.pass_tokens=256", "run.checkpoint_every=2"]
    with started(tmp_path, *words, *sharded) as running:
        running.wait_until(lambda: len(metrics(run)) >= 3)
        family = running.family()
        assert len(named(family, "LearnerWorker")) == 2 and listening_hosts(family) == {"127.0.0.1"}
        named(family, "LearnerWorker")[1].kill()
        running.wait_until(lambda: "Resuming from step" in running.errors)
        resumed_at = list_checkpoints(run)[-1].step
        running.wait_until(lambda: list_checkpoints(run)[-1].step > resumed_at)
        family += running.family()
        assert running.press_ctrl_c() == 130 and not alive(family), running.errors
    (checkpoint,) = list_checkpoints(run)[-1:]
    with safe_open(checkpoint.model / "model-00001-of-00002.safetensors", "pt") as file:
        assert "model.layers.0.mlp.experts.4.up_proj.weight" in file.keys()  # noqa: SIM118
    before = metrics(run)[: checkpoint.step]
    shutil.rmtree(run)
    summary = run_json(tmp_path, *words, f"steps={checkpoint.step + 1}")
    assert all(old.items() <= new.items() for old, new in zip(before, metrics(run)[:-1], strict=True))
    assert [entry["step"] for entry in summary["heldout"]] == list(range(checkpoint.step + 2))
    assert summary["best_step"] in [kept.step for kept in list_checkpoints(run)]
    assert summary["faulted"] == 0 and summary["logprob_gap"] < 1e-3
    assert ["grad_norm" in line for line in metrics(run)] == [False] + [True] * checkpoint.step
    assert not any(call.experts for rollout in read_rollouts(run) for call in rollout.calls)


@pytest.mark.long
def test_two_workers_train_an_adapter_on_linear_attention_by_ones_own_algorithm_until_ctrl_c(tmp_path, recipe):
    run = tmp_path / "runs/tiny"
    model = save_model(tmp_path / "hybrid", "qwen3_5_text", **ARCHITECTURES["qwen3_5_text"])
    (tmp_path / "mine.py").write_text("def ones(group):\n    return [1] * len(group)\n")
    words = [f"model={model}", "steps=1000", "learner.workers=2", "learner.lora_rank=4", "algorithm=mine.py:ones"]
    with started(tmp_path, "train", recipe, *words) as running:
        running.wait_until(lambda: len(metrics(run)) >= 2)
        assert metrics(run)[0]["loss"] == pytest.approx(-1, abs=1e-3)
        assert running.press_ctrl_c() == 130, running.errors
        assert "merged chains" not in running.errors
    assert list_checkpoints(run)[-1].step == len(metrics(run))
    run_json(tmp_path, "export", "runs/tiny", "exported")
    exported, original, base = (
        AutoModelForCausalLM.from_pretrained(path) for path in (tmp_path / "exported", model, model)
    )
    adapted = PeftModel.from_pretrained(base, list_checkpoints(run)[-1].adapter)
    merged, unmerged, before = (each(torch.arange(9)[None]).logits for each in (exported, adapted, original))
    assert (merged - unmerged).abs().max() < 1e-4 < 1e-2 < (merged - before).abs().max()


@pytest.mark.slow
def test_a_teacher_is_distilled_under_ones_own_loss_and_a_schedule(tmp_path, recipe, shared_ray):
    save_model(tmp_path / "teacher", "qwen3", **ARCHITECTURES["qwen3"])
    (tmp_path / "mine.py").write_text("def plain(tokens):\n    return -tokens.ratio * tokens.advantages\n")
    words = ["algorithm=distil", "algorithm.teacher=teacher", "algorithm.loss=mine.py:plain", "algorithm.average=token"]
    words += ["learner.warmup_steps=2", "algorithm.group_size=1", "tasks.heldout="]
    summary = run_json(tmp_path, "train", recipe, *words, ray=shared_ray)
    lines = metrics(tmp_path / "runs/tiny")
    assert summary["faulted"] == 0 and [line["lr"] for line in lines] == pytest.approx([5e-4, 1e-3])
    assert all(line["grad_norm"] > 0 and line["loss"] == pytest.approx(line["kl_teacher"], abs=1e-4) for line in lines)


@pytest.mark.slow
def test_a_killed_run_leaves_nothing_and_resumes_from_its_last_intact_checkpoint(tmp_path, recipe):
    run, words = (
        tmp_path / "runs/tiny",
        ["train", recipe, "steps=6", "run.checkpoint_every=2", "algorithm.max_staleness=0", "run.eval_every=4"],
    )
    with started(tmp_path, *words, "run.keep_checkpoints=100") as running:
        running.wait_until(lambda: len(metrics(run)) >= 3)
        family = running.family()
        running.process.kill()
    last = list_checkpoints(run)[-1]
    damaged = shutil.copytree(last.path, run / "checkpoints/step-000005")
    (damaged / "state.json").write_text("{")
    with (run / "rollouts/000001.msgpack").open("ab") as log:
        log.write(b"\x92\x01\xc4\xfftorn")
    assert run_json(tmp_path, *words)["steps"] == 6 and metrics(run)[-1]["reused"] > 0
    wait_until(lambda: not alive(family), timeout_s=120)
    assert (tmp_path / "errors.txt").read_text().count("ends in an unfinished record") == 1
    assert f"falls back to step {last.step}" in (tmp_path / "errors.txt").read_text()
    assert [checkpoint.step for checkpoint in list_checkpoints(run)] == [2, 4, 6]
    assert read_recipe(run / "config.yaml")["run.keep_checkpoints"] == "100"
    assert [(line["step"], line["max_staleness"]) for line in metrics(run)] == [(step, 0) for step in range(1, 7)]
    assert [line["step"] for line in metrics(run) if "heldout" in line] == [4, 6]


@pytest.mark.long
def test_one_run_mixes_claude_code_and_codex(tmp_path, recipe, shared_ray):
    for name in ("claude-code", "codex"):
        HARNESSES[name].install()
    words = ["harness=[claude-code,codex]", "algorithm.groups_per_step=3", "tasks.limit=1", "algorithm=gigpo"]
    summary = run_json(tmp_path, "train", recipe, *words, ray=shared_ray)
    assert (summary["scored"], summary["faulted"]) == (2 * 3 * 6 + 4, 0) and summary["logprob_gap"] < 1e-3
    lines = metrics(tmp_path / "runs/tiny")
    assert all(line["grad_norm"] > 0 and line["anchors/max_size"] >= 6 for line in lines)
    assert {key for line in lines for key in line} >= {"harness/claude-code/reward", "harness/codex/reward"}


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_the_demo_learns(tmp_path):
    words = ["steps=8", "tasks.limit=50", "run.keep_checkpoints=1", "ray.dashboard=false"]
    summary = run_json(tmp_path, "train", "demo", *words, online=True)
    assert summary["heldout_after"] - summary["heldout_before"] >= 0.2
    assert summary["logprob_gap"] < 1e-3 and summary["faulted"] == 0
