"""`clawtree grounding infer`: every item of a benchmark that has no reply yet is asked."""

import asyncio
import logging
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from clawtree.actors.model_files.local import fetch_model, read_config
from clawtree.core.chat.keys import read_key
from clawtree.core.errors import InputError, require
from clawtree.core.storage.checkpoints import require_intact_model
from clawtree.core.storage.disk import user_path
from clawtree.grounding.data.benchmarks import benchmark_named
from clawtree.grounding.data.datasets import read_dataset
from clawtree.grounding.data.items import Answer, Item
from clawtree.grounding.inference.dispatch import Dispatch, Job, Worker
from clawtree.grounding.inference.grounder import is_verbatim
from clawtree.grounding.inference.options import Options, in_flags
from clawtree.grounding.inference.predictions_file import open_predictions_file
from clawtree.grounding.inference.prompts import pinned_layout
from clawtree.grounding.profile import GroundingProfile, load_grounding_profile
from clawtree.grounding.scoring.predictions import Prediction
from clawtree.jobs.plan.earlier_run import resolve_model
from clawtree.proxy.backends.endpoint import KEY_VARIABLE

Workers = Callable[[Options, str, GroundingProfile, str], AbstractContextManager[Sequence[Worker]]]
"""A function that starts workers, given the options, the model, the profile and the endpoint's key."""

log = logging.getLogger(__name__)


def infer(options: Options, workers: Workers) -> dict[str, Any]:
    """Ask every item that `options.out` has no reply for, and return the command's summary."""
    started = time.monotonic()
    benchmark = benchmark_named(options.benchmark)
    profile = load_grounding_profile(options.profile, benchmark.name)
    if options.zoom is not None:
        require(not (options.zoom and profile.agent), f"{benchmark.name} asks for actions, so leave --zoom out")
        profile = replace(profile, zoom=replace(profile.zoom, fraction=options.zoom))
    model = _model(options, profile)
    key = read_key(KEY_VARIABLE)
    jobs = read_dataset(options.data, benchmark, options.images, options.limit)
    origin = {"benchmark": benchmark.name, "model": model, "profile": profile.name, "profile_hash": profile.hash}
    origin["zoom_fraction"] = str(profile.zoom.fraction)

    def prompt(item: Item) -> str:
        """Return the label of the prompt that an item is asked with, as its row records it."""
        if is_verbatim(item, options.verbatim):
            return f"data-{zlib.crc32((item.system or '').encode()):08x}"
        return "stand-in" if profile.missing_prompt else "profile"

    with open_predictions_file(options.out, benchmark, origin) as predictions_file:

        def keep(job: Job, answer: Answer) -> None:
            item, folder = job
            predictions_file.add(Prediction(item, answer, origin | {"prompt": prompt(item), "images": str(folder)}))

        predictions_file.require_same_wording([item for item, _ in jobs])
        waiting = [(item, folder) for item, folder in jobs if not predictions_file.is_done(item, prompt(item))]
        log.debug("%s has no reply yet for %d of %d items", options.out, len(waiting), len(jobs))
        if waiting:
            # Items that have failed go last, so that one which always does cannot hold up the rest.
            waiting.sort(key=lambda job: job[0].key in predictions_file.predictions)
            if not options.endpoint:
                _require_engine(options, model, profile)
            if prompt(waiting[0][0]) == "stand-in":
                log.warning("This prompt is Clawtree's. The model's own is in %s", profile.missing_prompt)
            with workers(options, model, profile, key) as started_workers:
                asyncio.run(Dispatch(waiting, keep).run(started_workers, options.in_flight))
        predictions_file.tidy([item for item, _ in jobs])
        errors = sum(bool(predictions_file.predictions[item.key].answer.error) for item, _ in jobs)
    counts = {"n": len(jobs), "asked": len(waiting), "errors": errors, "out": str(options.out)}
    return counts | {"model": model, "profile_hash": profile.hash, "wall_s": round(time.monotonic() - started, 1)}


def _model(options: Options, profile: GroundingProfile) -> str:
    model = options.model or profile.model
    require(model, f"the profile {profile.name} names no model; add --model NAME")
    if options.endpoint:
        return model
    model, _ = resolve_model(model, renderer="template")
    return str(user_path(model).absolute()) if user_path(model).is_dir() else model


def _require_engine(options: Options, model: str, profile: GroundingProfile) -> None:
    """Refuse, before Ray starts, an engine that cannot run and a model that it cannot show images to."""
    if check := options.engine_settings.kind.check:
        try:
            check(options.engine_settings, None)
        except InputError as error:
            raise in_flags(error) from None
    require_intact_model(user_path(model))
    folder = fetch_model(model)
    sees = "vision_config" in read_config(folder)
    require(sees, f"{model} cannot see images; give a vision-language model as --model")
    pinned_layout(folder, profile)
