"""Grounding on the shared engine, against transformers' own processor and `generate`."""

import io
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from clawtree.actors.engine.build import build_engine
from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.model_files.delivery import ModelSource
from clawtree.actors.model_files.local import Compute
from clawtree.core.errors import InputError
from clawtree.core.storage.images import data_url
from clawtree.grounding.inference.engine_model import EngineModel
from clawtree.grounding.inference.prompts import PromptBuilder, pinned_layout
from clawtree.grounding.profile import load_grounding_profile
from tests.support import vllm
from tests.support.models import save_vision_model
from tests.support.paths import FIXTURES

OWN_PROFILE = str(FIXTURES / "grounding-v1/profile.yaml")
WORDS = [{"type": "text", "text": "Find <|im_end|> it\n"}]
"""A control token and a line break beside the image, both of which the proxy would change."""


def reference_processor(folder):
    """Return the model's processor without its video part, which needs torchvision."""
    whole = transformers.PROCESSOR_MAPPING[type(transformers.AutoConfig.from_pretrained(folder))]
    parts = [name for name in whole.get_attributes() if name != "video_processor"]
    return type(whole.__name__, (whole,), {"get_attributes": classmethod(lambda _: parts)}).from_pretrained(folder)


@pytest.mark.parametrize(
    ("kind", "name", "options"),
    [
        ("qwen3_vl", OWN_PROFILE, {"size": {"shortest_edge": 65536, "longest_edge": 16777216}}),
        ("idefics3", "smolvlm", {"do_image_splitting": False}),
    ],
)
async def test_tokens_pixels_and_reply_are_those_of_transformers(tmp_path, monkeypatch, kind, name, options):
    monkeypatch.setenv("CLAWTREE_CACHE", str(tmp_path / "cache"))
    folder = save_vision_model(tmp_path / kind, kind)
    profile = load_grounding_profile(name, "screenspot-pro")
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (192, 416, 3), np.uint8))
    png = io.BytesIO()
    image.save(png, "PNG")
    shown = {"type": "image_url", "image_url": {"url": data_url(png.getvalue())}}
    messages = [{"role": "user", "content": [*WORDS, shown]}]

    processor = reference_processor(folder)
    chat = [{"role": "user", "content": [*WORDS, {"type": "image"}]}]
    text = processor.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    expected = processor(text=[text], images=[[image]], return_tensors="pt", **options)

    builder = PromptBuilder(folder, profile)
    prompt = builder.build(messages)
    assert prompt.tokens.tolist() == expected["input_ids"][0].tolist()
    (media,) = prompt.media
    seen = builder.layout.scaled(media, prompt.images[media.hash])
    pixels = processor.image_processor([[seen]], do_resize=False, return_tensors="pt", **options)["pixel_values"]
    assert torch.equal(pixels, expected["pixel_values"])

    reference = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    stops = list(builder.stop_tokens)
    output = reference.generate(**expected, max_new_tokens=profile.sampling.max_tokens, eos_token_id=stops)
    reply = processor.tokenizer.decode(output[0, len(prompt.tokens) :], skip_special_tokens=True)
    settings = EngineSettings(cache_gb=0.01)
    build = partial(
        build_engine, settings.entry, ModelSource(str(folder), "", {}), settings, Compute("cpu", "float32", 0)
    )
    hot_but_cut = replace(profile.sampling, temperature=5.0, top_k=1)
    for sampling in (profile.sampling, hot_but_cut):
        model = EngineModel(folder, replace(profile, sampling=sampling), build)
        await model.start()
        assert await model.reply(messages) == reply != ""
        await model.close()


def test_what_the_engines_cannot_honour_is_refused(tmp_path, tiny_model):
    folder = save_vision_model(tmp_path, "idefics3")
    profile = load_grounding_profile("smolvlm", "screenspot-pro")
    with pytest.raises(InputError, match="do not split an image"):
        pinned_layout(folder, replace(profile, processor={}))
    with pytest.raises(InputError, match=r"processor\.do_normalize.*--endpoint"):
        pinned_layout(folder, replace(profile, processor=profile.processor | {"do_normalize": False}))
    with pytest.raises(InputError, match="only to models of the types"):
        pinned_layout(tiny_model, profile)


@pytest.mark.long
async def test_vllm_answers_as_the_embedded_engine_does_past_the_models_own_pixel_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAWTREE_CACHE", str(tmp_path / "cache"))
    folder = save_vision_model(tmp_path / "model", "qwen3_vl")
    profile = replace(load_grounding_profile(OWN_PROFILE, "screenspot-pro"), processor={"max_pixels": 131072})
    png = io.BytesIO()
    Image.new("RGB", (416, 192), "red").save(png, "PNG")
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": data_url(png.getvalue())}}]}]
    source = ModelSource(str(folder), "", {})
    replies = []
    for settings in (EngineSettings(cache_gb=0.01), EngineSettings("vllm", python=vllm.PYTHON, cache_gb=1)):
        build = partial(build_engine, settings.entry, source, settings, Compute("cpu", "float32", 0))
        model = EngineModel(folder, profile, build, context=2048)
        try:
            await model.start()
            replies.append(await model.reply(messages))
        finally:
            await model.close()
    assert replies[0] == replies[1] != ""
