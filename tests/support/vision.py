"""Conversations with images through the proxy's back end, and their objective through transformers alone."""

import io
import random

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageTextToText

from clawtree.core.records.image_layout import image_layout
from clawtree.core.records.messages import IMAGE_NOTE, Message
from clawtree.core.records.rollout import Rollout, call_media
from clawtree.core.storage.checkpoints import Checkpoint, DataPosition
from clawtree.core.storage.images import data_url
from clawtree.proxy.backends.token import TokenBackend
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.rendering.family_renderer import load_renderer
from clawtree.proxy.sessions.call_tree import CallTree
from clawtree.proxy.settings import SamplingSettings
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer

TEMPERATURE = 0.8


def picture(seed, size=(70, 130)):
    pixels = np.random.default_rng(seed).integers(256, size=(4, 3, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize(size).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def showing(text, *images):
    return Message("user", "\n".join([*[IMAGE_NOTE] * len(images), text]), images=list(map(data_url, images)))


def backend_of(folder, engine, max_tokens=4, temperature=TEMPERATURE, **sampling):
    sampling = SamplingSettings(temperature, max_tokens, **sampling)
    return TokenBackend(load_renderer(folder, str(folder)), engine, sampling, 2048)


async def converse(backend, screens, seed=0, window=2):
    """One turn for each screen. Those before the last `window` leave the history, as a GUI agent's do."""
    tree, messages = CallTree(), []
    for turn, screen in enumerate(screens):
        messages.append(showing("go", screen))
        if turn >= window:
            messages[2 * (turn - window)] = showing("go")
        reply = await (await backend.accept(tree, ChatRequest(list(messages)), seed * 100 + turn)).reply()
        messages.append(reply.message)
    score = random.Random(seed).random()
    return Rollout(id=str(seed), task="t", harness="gui", calls=tree.calls, images=tree.images, score=score)


def two_steps(model, run_dir, group, lora_rank, placement=None):
    """With a critic and a reference, and a resume between. Return the first gap, and the last gradients' norms."""
    algorithm = AlgorithmSettings("ppo", max_staleness=9, value_warmup=0, kl=0.1)
    settings = LearnerSettings(lr=1e-4, critic_lr=1e-4, pass_tokens=40, lora_rank=lora_rank)
    trainer = Trainer(model, algorithm, settings, placement, temperature=TEMPERATURE)
    gap = trainer.step([group]).on_policy_gap
    run_dir.mkdir(exist_ok=True)
    saved = Checkpoint(run_dir, 1, DataPosition())
    trainer.snapshot().write(saved.path)
    last = Trainer(model, algorithm, settings, placement, temperature=TEMPERATURE, resume=saved).step([group]).metrics
    return gap, last["grad_norm"], last["critic_grad_norm"]


class PlainModel:
    """The whole model, which computes its own features and positions for each call."""

    def __init__(self, folder):
        self.model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
        self._layout, self._processor = image_layout(folder), AutoImageProcessor.from_pretrained(folder, backend="pil")

    def logprobs(self, rollout, index):
        row, count = torch.tensor([list(rollout.tokens(index))]), len(rollout.calls[index].reply)
        media = call_media(rollout.calls, index)
        images = [self._layout.scaled(each, rollout.images[each.hash]) for each in media]
        if self._layout.square:
            side = {"longest_edge": self._layout.side}
            inputs = self._processor([images], do_image_splitting=False, size=side, return_tensors="pt")
        else:
            inputs = {
                **self._processor(images, return_tensors="pt"),
                "mm_token_type_ids": (row == self._layout.token).int(),
            }
        logits = self.model(input_ids=row, **inputs, use_cache=False).logits[0, -count - 1 : -1]
        return (logits / TEMPERATURE).log_softmax(-1).gather(1, row[0, -count:, None])[:, 0]
