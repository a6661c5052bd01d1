"""`clawtree grounding infer`: every item of a benchmark that has no reply yet is asked."""

import asyncio
import logging
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from clawtree.actors.engine.vllm import launch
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
from clawtree.grounding.inference.ledger import open_ledger
from clawtree.grounding.inference.options import Options
from clawtree.grounding.profile import GroundingProfile, load_grounding_profile
from clawtree.grounding.scoring.predictions import Prediction
from clawtree.proxy.backends.endpoint import KEY_VARIABLE

Workers = Callable[[Options, str, GroundingProfile, str], AbstractContextManager[Sequence[Worker]]]
"""From the options, the model, the profile and the endpoint's key."""

log = logging.getLogger(__name__)


def infer(options: Options, workers: Workers) -> dict[str, Any]:
    started, benchmark = time.monotonic(), benchmark_named(options.benchmark)
    profile = load_grounding_profile(options.profile, benchmark.name)
    if options.zoom is not None:
        require(not (options.zoom and profile.agent), f"{benchmark.name} asks for actions, so leave --zoom out")
        profile = replace(profile, zoom=replace(profile.zoom, fraction=options.zoom))
    model, key = _model(options, profile), read_key(KEY_VARIABLE)
    jobs = read_dataset(options.data, benchmark, options.images, options.limit)
    origin = {"benchmark": benchmark.name, "model": model, "profile": profile.name, "profile_hash": profile.hash}
    origin["zoom_fraction"] = str(profile.zoom.fraction)

    def prompt(item: Item) -> str:
        if is_verbatim(item, options.verbatim):
            return f"data-{zlib.crc32((item.system or '').encode()):08x}"
        return "stand-in" if profile.missing_prompt else "profile"

    with open_ledger(options.out, benchmark, origin) as ledger:

        def keep(job: Job, answer: Answer) -> None:
            ledger.add(Prediction(job[0], answer, origin | {"prompt": prompt(job[0]), "images": str(job[1])}))

        ledger.require_same_wording([item for item, _ in jobs])
        if waiting := [job for job in jobs if not ledger.is_done(job[0], prompt(job[0]))]:
            # Items that have failed go last, so that one which always does cannot hold up the rest.
            waiting.sort(key=lambda job: job[0].key in ledger.predictions)
            _require_engine(options, model)
            if prompt(waiting[0][0]) == "stand-in":
                log.warning("This prompt is Clawtree's. The model's own is in %s", profile.missing_prompt)
            with workers(options, model, profile, key) as started_workers:
                asyncio.run(Dispatch(waiting, keep).run(started_workers, options.in_flight))
        ledger.tidy([item for item, _ in jobs])
        errors = sum(bool(ledger.predictions[item.key].answer.error) for item, _ in jobs)
    counts = {"n": len(jobs), "asked": len(waiting), "errors": errors, "out": str(options.out)}
    return counts | {"model": model, "profile_hash": profile.hash, "wall_s": round(time.monotonic() - started, 1)}


def _model(options: Options, profile: GroundingProfile) -> str:
    model = options.model or profile.model
    require(model, f"the profile {profile.name} names no model; add --model NAME")
    return str(user_path(model).absolute()) if not options.endpoint and user_path(model).is_dir() else model


def _require_engine(options: Options, model: str) -> None:
    if options.engine == "vllm":
        try:
            launch.require_vllm(options.vllm)
        except InputError as error:
            in_flags = str(error).replace("engine.python", "--vllm-python").replace("engine=vllm", "--engine vllm")
            raise InputError(in_flags) from None
    if not options.endpoint:
        require_intact_model(user_path(model))
        sees = "vision_config" in read_config(fetch_model(model))
        require(sees, f"{model} cannot see images; give a vision-language model as --model")
