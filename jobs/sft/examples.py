"""What `sft` trains on: its data as the student's tokens, and the order of the batches."""

import logging
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import xxhash

from clawtree.actors.model_files.local import fetch_model
from clawtree.core.errors import InputError, require
from clawtree.core.records.rollout import Rollout
from clawtree.core.seeds import derive_seed
from clawtree.core.storage.disk import user_path
from clawtree.core.storage.run_folder import open_run
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.config.sft_settings import SftSettings
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.reporting.terminal import progress
from clawtree.jobs.sft.chats import read_chats
from clawtree.jobs.sft.collection import good_rollouts
from clawtree.jobs.sft.served import served_rollouts
from clawtree.proxy.chat import ApiError
from clawtree.proxy.rendering.demonstrations import Demonstration, tokenize_demonstrations

_READERS = {"collect": good_rollouts, "serve": served_rollouts}
"""The reader of the demonstrations in a run, by its job."""

log = logging.getLogger(__name__)


@dataclass
class Examples:
    """The tokenised conversations, held in memory at 4 bytes a token, and the counts of the replies left out."""

    conversations: list[Rollout] = field(default_factory=list)
    too_long: int = 0
    unreadable: int = 0
    images: dict[str, bytes] = field(default_factory=dict)
    """The images by their hashes. The conversations share them."""

    def digest(self) -> str:
        """Return a hash of the tokens and images, by which a resume notices other data."""
        digest = xxhash.xxh3_128()
        for call in (call for conversation in self.conversations for call in conversation.calls):
            digest.update(f"{call.parent} {call.shared} {len(call.added)} {len(call.reply)}".encode())
            digest.update((call.added + call.reply).tobytes())
            digest.update("".join(media.hash for media in call.media).encode())
        return digest.hexdigest()

    def steps(self, settings: SftSettings) -> int:
        return settings.epochs * math.ceil(len(self.conversations) / settings.batch_size)

    def batch(self, step: int, settings: SftSettings, seed: int) -> list[Rollout]:
        """Return a step's conversations. Steps count from 1.

        An epoch's batches are of even size, since a last one of a few conversations would weigh as much as any.
        """
        count = self.steps(settings) // settings.epochs
        epoch, index = divmod(step - 1, count)
        order = random.Random(derive_seed(seed, "sft", epoch)).sample(self.conversations, len(self.conversations))
        return order[index::count]


def data_sources(settings: SftSettings) -> list[Path]:
    """Return the paths that `sft.data` names, each a run of `collect` or `serve`, or a chat file."""
    require(settings.data, "no data is given; add sft.data=RUN for a `collect` run, or sft.data=FILE.jsonl")
    whole = user_path(",".join(settings.data))  # One path may hold a comma.
    paths = [whole] if whole.exists() else [user_path(source) for source in settings.data]
    for path in paths:
        require(path.exists(), f"sft.data={path} is not there; give a `collect` run or a chat file")
        job = open_run(path).job if path.is_dir() else "collect"
        require(
            job in _READERS, f"{path} holds a run of `{job}`, which keeps no requests; give one of `collect` or `serve`"
        )
    return paths


def load_examples(plan: Plan) -> Examples:
    """Read `sft.data`, and tokenise it as the proxy would for the student."""
    from clawtree.proxy.rendering.family_renderer import load_renderer

    settings = plan.settings
    context = plan.context
    renderer = load_renderer(fetch_model(plan.model, weights=False), plan.model, settings.proxy.renderer)
    examples = Examples()
    thinking = {"on": True, "off": False}.get(settings.sampling.thinking)
    is_blind = not renderer.image_processor and settings.sampling.max_image_pixels != 0
    with progress() as show:
        for where, demonstrations in _conversations(settings):
            if is_blind and _needs_images(demonstrations):
                raise InputError(
                    f"{where} holds an image, which {plan.model} cannot see; give a vision model, "
                    "or set sampling.max_image_pixels=0 to train the replies without their images"
                )
            try:
                tokenized = tokenize_demonstrations(
                    renderer, demonstrations, context, settings.sampling.max_image_pixels, thinking=thinking
                )
            except ApiError as error:
                raise InputError(f"{where}: {error}; remove that conversation, or set proxy.renderer") from None
            examples.too_long += tokenized.too_long
            examples.unreadable += tokenized.unreadable
            if any(call.reply for call in tokenized.calls):
                images = {name: examples.images.setdefault(name, data) for name, data in tokenized.images.items()}
                examples.conversations.append(
                    Rollout(id=where, task="", harness="", calls=tokenized.calls, images=images)
                )
            show(f"{len(examples.conversations)} conversations are tokenised")
    if examples.too_long:
        log.warning("%d replies do not fit context=%d, and are left out", examples.too_long, context)
    if examples.unreadable:
        log.warning("%d replies would be parsed as other tool calls than theirs, and are left out", examples.unreadable)
    fix = "raise `context`" if examples.too_long else "give other data, or lower collect.min_score"
    require(examples.conversations, f"sft.data={','.join(settings.sft.data)} has no reply to train on; {fix}")
    return examples


def _needs_images(demonstrations: list[Demonstration]) -> bool:
    return any(any(message.images) for each in demonstrations if each.trained for message in each.request.messages)


def _conversations(settings: Settings) -> Iterator[tuple[str, list[Demonstration]]]:
    """Yield each conversation of `sft.data`, with its place for error messages."""
    for path in data_sources(settings.sft):
        log.debug("Reading conversations from %s", path)
        if path.is_dir():
            for rollout, demonstrations in _READERS[open_run(path).job](path, settings):
                yield f"{path}, rollout {rollout.id}", demonstrations
        else:
            chats = read_chats(path, settings.sft.columns)
            first = next(chats, None)
            if first is None:
                raise InputError(f"{path} holds no conversation; fill it, or leave it out of sft.data")
            yield first
            yield from chats
