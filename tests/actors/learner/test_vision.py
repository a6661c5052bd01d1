"""Images from the proxy through the engine to the learner, against the whole model in transformers."""

import asyncio
import json
import random
import statistics
from dataclasses import replace

import pytest
import torch
from transformers import AutoTokenizer

from clawtree.actors.engine.embedded.engine import EmbeddedEngine
from clawtree.actors.engine.embedded.plain_batcher import PlainBatcher
from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.model_files.local import fetch_model, weight_shapes
from clawtree.core.records.image_layout import image_layout
from clawtree.core.records.rollout import Media
from clawtree.core.storage.checkpoints import Checkpoint, DataPosition
from clawtree.core.storage.images import image_hash
from clawtree.trainer.batch import build_batch
from clawtree.trainer.forest.forest import build_forest
from clawtree.trainer.model.image_features import ImageFeatures
from clawtree.trainer.model.weight_files import merge_adapter, published_weights
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from clawtree.trainer.update import Statistics, policy_gradient
from tests.support import vision
from tests.support.models import save_vision_model
from tests.support.objective import nudge
from tests.support.ranks import running_ranks
from tests.support.vision_objective import ppo_gradient_error

KINDS = ["idefics3", "qwen3_vl", "qwen3_vl_moe", "qwen2_5_vl", "qwen3_5"]
RARER_KINDS = ["smolvlm", "qwen3_5_moe"]
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAWTREE_CACHE", str(tmp_path / "cache"))


async def sampled_group(folder, screens, max_tokens=4):
    engine = EmbeddedEngine(folder, EngineSettings())
    if not isinstance(engine.batcher, PlainBatcher):
        engine.batcher.prefill_tokens = 13  # So that images are computed in parts.
    backend, placeholder = vision.backend_of(folder, engine, max_tokens), image_layout(folder).token
    try:
        group = await asyncio.gather(*(vision.converse(backend, each, seed) for seed, each in enumerate(screens)))
    finally:
        await engine.close()
    # transformers cannot take a placeholder that was sampled.
    return [rollout for rollout in group if all(placeholder not in call.reply for call in rollout.calls)], engine


def gradient_error(folder, group, **learner):
    settings = AlgorithmSettings(standardise=False)
    trainer = Trainer(folder, settings, LearnerSettings(**learner), temperature=vision.TEMPERATURE)
    minibatch = trainer.prepare(build_batch([group], settings), first=True)
    policy_gradient(trainer.policy, minibatch, settings, Statistics())
    gap = (minibatch.logprobs - minibatch.batch.forest.targets.logprobs).abs().max()

    plain, mean = vision.PlainModel(folder), statistics.mean(rollout.score for rollout in group)
    for name, weight in plain.model.named_parameters():
        weight.requires_grad_("visual" not in name and "vision_model" not in name and "connector" not in name)
    for rollout in group:
        logprobs = torch.cat([plain.logprobs(rollout, index) for index in range(len(rollout.calls))])
        (-(rollout.score - mean) * logprobs.mean() / len(group)).backward()
    expected = {name.replace("language_model.", ""): weight.grad for name, weight in plain.model.named_parameters()}
    pairs = [
        (w.grad, expected[name.replace("language_model.", "")]) for name, w in trainer.policy.network.trained().items()
    ]
    error = sum((found - wanted).square().sum() for found, wanted in pairs) / sum(w.square().sum() for _, w in pairs)
    return float(error.sqrt()), float(gap), trainer


@pytest.mark.parametrize("kind", KINDS + RARER_KINDS)
async def test_the_forest_and_the_engine_equal_the_whole_model(kind, tmp_path):
    folder, draws = save_vision_model(tmp_path / "model", kind), random.Random(kind)
    screens = [vision.picture(0), vision.picture(1), vision.picture(2, (200, 64))]
    group, engine = await sampled_group(
        folder, [[screens[0], *draws.choices(screens, k=2)], screens, screens[::-1], [screens[1]], screens]
    )
    assert len(group) > 2
    error, gap, trainer = gradient_error(folder, group, pass_tokens=11, recompute=kind != "idefics3")
    assert error < 1e-4 and gap < 1e-4
    assert (engine.batcher.features.computed, trainer.features.computed) == (3, 0)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["qwen3_5", "qwen3_5_moe"])
async def test_so_does_a_hybrid_with_ppo_with_lora_and_on_two_ranks(kind, tmp_path):
    folder = save_vision_model(tmp_path / "model", kind)
    screens = list(map(vision.picture, range(3)))
    group, _ = await sampled_group(folder, [screens, screens[:2], screens[::-1]])
    assert len(group) > 1
    with running_ranks(tmp_path, 2) as on_two:
        for lora in (False, True):
            errors = [ppo_gradient_error(folder, group, lora), *on_two(ppo_gradient_error, folder, group, lora)]
            print(f"relative errors {errors}")
            assert max(errors) < 1e-4, lora


@pytest.mark.long
async def test_so_do_they_for_smolvlm():
    folder, (first, second) = fetch_model(SMOLVLM), (vision.picture(seed, (390, 844)) for seed in range(2))
    group, _ = await sampled_group(folder, [[first], [second], [first]], max_tokens=3)
    error, gap, _ = gradient_error(folder, group, pass_tokens=50)
    print(f"relative error {error:.1e}, gap {gap:.1e}")
    assert len(group) == 3 and error < 1e-3 and gap < 1e-3


async def test_equal_tokens_merge_only_under_the_same_image(tmp_path):
    folder, (first, second) = save_vision_model(tmp_path / "model"), map(vision.picture, range(2))
    group, _ = await sampled_group(folder, [[first], [second], [first]], max_tokens=1)
    (media,) = group[0].calls[0].media
    assert len({tuple(rollout.calls[0].added) for rollout in group}) == 1
    assert len(build_forest(group).tokens) == 2 * len(group[0].calls[0].added) - media.start


@pytest.mark.parametrize(("kind", "rank"), [*((kind, None) for kind in KINDS), ("idefics3", 2), ("qwen3_5", 2)])
async def test_a_checkpoint_is_the_whole_model_and_shares_the_features(kind, rank, tmp_path):
    folder, checkpoint = (
        save_vision_model(tmp_path / "model", kind),
        Checkpoint(tmp_path / "checkpoint", 0, DataPosition()),
    )
    (rollout,), _ = await sampled_group(folder, [[vision.picture(0)]])
    trainer = Trainer(folder, AlgorithmSettings(), LearnerSettings(lora_rank=rank), temperature=vision.TEMPERATURE)
    nudge(trainer.policy.network, 0.05)
    checkpoint.path.mkdir()
    trainer.snapshot().write(checkpoint.path)
    if rank:
        AutoTokenizer.from_pretrained(folder).save_pretrained(checkpoint.adapter)
        merge_adapter(checkpoint.adapter, folder, checkpoint.model)
    expected = trainer.logprobs(build_forest([rollout]))
    assert (expected - torch.tensor(rollout.calls[0].logprobs)).abs().max() > 0.01
    torch.testing.assert_close(vision.PlainModel(checkpoint.model).logprobs(rollout, 0), expected, atol=1e-4, rtol=0)
    again = Trainer(checkpoint.model, AlgorithmSettings(), LearnerSettings(), temperature=vision.TEMPERATURE)
    torch.testing.assert_close(again.logprobs(build_forest([rollout])), expected, atol=1e-4, rtol=0)
    assert again.features.computed == 0
    published = {name: list(each.shape) for name, each in published_weights(again.policy.network, checkpoint.model)}
    assert published == weight_shapes(checkpoint.model) == weight_shapes(folder)
    merged = dict(published_weights(trainer.policy.network, folder))
    torch.testing.assert_close(merged, dict(published_weights(again.policy.network, checkpoint.model)))
    assert not json.loads((checkpoint.model / "preprocessor_config.json").read_text()).get("do_image_splitting")


async def test_a_checkpoint_of_the_text_part_alone_resumes_into_a_whole_one(tmp_path):
    folder = save_vision_model(tmp_path / "model", "qwen3_5")
    old, new = (Checkpoint(tmp_path / name, 0, DataPosition()) for name in ("old", "new"))
    (rollout,), _ = await sampled_group(folder, [[vision.picture(0)]])
    settings = AlgorithmSettings(), LearnerSettings()
    for checkpoint, resume in ((old, None), (new, old)):
        checkpoint.path.mkdir()
        trainer = Trainer(folder, *settings, temperature=vision.TEMPERATURE, resume=resume)
        with pytest.MonkeyPatch.context() as patch:
            if not resume:  # As it was written before vision encoders were copied in.
                nudge(trainer.policy.network, 0.05)
                patch.setattr("clawtree.trainer.model.weight_files.frozen_tensors", lambda _: ())
                expected = trainer.logprobs(build_forest([rollout]))
            trainer.snapshot().write(checkpoint.path)
    assert image_layout(old.model) is None
    torch.testing.assert_close(vision.PlainModel(new.model).logprobs(rollout, 0), expected, atol=1e-4, rtol=0)


async def test_the_experts_of_a_seeing_model_are_reported_for_replay(tmp_path):
    folder = save_vision_model(tmp_path / "model", "qwen3_vl_moe")
    backend = replace(
        vision.backend_of(folder, engine := EmbeddedEngine(folder, EngineSettings())), record_experts=True
    )
    try:
        forest = build_forest([await vision.converse(backend, list(map(vision.picture, range(3))))])
    finally:
        await engine.close()
    assert forest.routing.known.all()
    trainer = Trainer(folder, AlgorithmSettings(), LearnerSettings(), temperature=vision.TEMPERATURE)
    torch.testing.assert_close(trainer.logprobs(forest), forest.targets.logprobs, atol=1e-4, rtol=0)
    forest.routing.choices[:] = [0, 1, 0, 1]
    assert (trainer.logprobs(forest) - forest.targets.logprobs).abs().max() > 1e-3


@pytest.mark.long
async def test_two_ranks_train_and_resume_as_one_does(tmp_path):
    cases = [("qwen3_vl", True, None), ("qwen3_vl_moe", False, None), ("qwen2_5_vl", True, 2), ("qwen3_5", True, None)]
    with running_ranks(tmp_path, 2) as on_two:
        for kind, tied, rank in cases:
            folder, screens = save_vision_model(tmp_path / kind, kind, tied), list(map(vision.picture, range(3)))
            group, _ = await sampled_group(folder, [screens, screens[::-1], screens[:1]], max_tokens=2)
            one, two = (
                vision.two_steps(folder, folder / "one", group, rank),
                on_two(vision.two_steps, folder, folder / "two", group, rank)[0],
            )
            assert one[0] < 1e-4 and two == pytest.approx(one, rel=0.01, abs=1e-4), kind
        assert on_two(vision.two_steps, folder, folder / "mixed", group, None, dtype="bfloat16")[0][0] < 0.1


def test_stored_features_stay_within_their_limit_and_survive_damage(tmp_path):
    folder, stored = save_vision_model(tmp_path / "model"), tmp_path / "cache/features"
    features, images = ImageFeatures(folder, "float32", "cpu", disk_bytes=28_000), list(map(vision.picture, range(6)))
    found = [features.of(Media(image_hash(data), 0, 16), data) for data in images]
    assert sorted(path.name.split("-")[1] for path in stored.iterdir()) == sorted(map(image_hash, images[-3:]))
    for path in stored.iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert torch.equal(
        ImageFeatures(folder, "float32", "cpu").of(Media(image_hash(images[-1]), 0, 16), images[-1]), found[-1]
    )
