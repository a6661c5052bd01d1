"""Grounders as Ray actors: one for each GPU, or as many as asked."""

import asyncio
import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import ray

from clawtree.actors.engine.build import build_engine
from clawtree.actors.engine.kinds import EngineKind
from clawtree.actors.model_files.delivery import ModelSource
from clawtree.actors.model_files.local import Compute, fetch_model
from clawtree.actors.runtime import hosting
from clawtree.actors.runtime.cluster import ray_cluster
from clawtree.core.errors import ClawtreeError, require
from clawtree.core.registry import Entry
from clawtree.grounding.inference.endpoint_model import EndpointModel
from clawtree.grounding.inference.engine_model import EngineModel
from clawtree.grounding.inference.grounder import Grounder
from clawtree.grounding.inference.options import Options
from clawtree.grounding.profile import GroundingProfile
from clawtree.jobs.launch.autoscaler import START_TIMEOUT_S, Autoscaler
from clawtree.jobs.launch.builders import cuda_works
from clawtree.jobs.launch.gpus import free_gpus

log = logging.getLogger(__name__)


@contextmanager
def grounders(options: Options, model: str, profile: GroundingProfile, key: str) -> Iterator[list[Grounder]]:
    """Start the workers, yield them once their models are loaded, and stop them at the end."""
    with ray_cluster(options.ray) as shared:
        count, compute = _placement(options, Autoscaler.of_cluster(shared))
        here = ray.get_runtime_context().get_node_id()
        source = ModelSource(model, here, {}) if options.endpoint else ModelSource.of(model, here)
        build = partial(_build_grounder, options, options.engine_settings.entry, source, profile, compute, key)
        run = f"clawtree-{secrets.token_hex(4)}"
        gpus = options.gpus if compute.device == "cuda" else 0
        actors = [hosting.Actor(hosting.Engine, run, build, index=index, gpus=gpus) for index in range(count)]
        log.info("Starting %s on %d %s", model, count, "worker" if count == 1 else "workers")
        log.debug("Each worker has %d GPUs, and %s", gpus, compute)
        try:
            workers = [actor.remote for actor in actors]
            asyncio.run(_start(workers))
            yield workers
            for actor in actors:
                hosting.close_quietly(actor.remote.close)
        finally:
            for actor in actors:
                actor.kill()


def _placement(options: Options, autoscaler: Autoscaler) -> tuple[int, Compute]:
    """Return the number of workers, and where each computes."""
    free = free_gpus(autoscaler)
    if options.endpoint or not any(free) or not (options.ray_address or cuda_works()):
        require(
            options.gpus == 1 or options.endpoint, f"--gpus {options.gpus}, but no GPU is free; see `clawtree doctor`"
        )
        count = options.workers or 1
        return count, Compute("cpu", "float32", 1 / count)
    room = sum(gpus // options.gpus for gpus in free)
    count = options.workers or max(int(min(ray.available_resources().get("GPU", 0) // options.gpus, room)), 1)
    require(count <= room, f"there is room for {room} workers of {options.gpus} GPUs; lower --workers or --gpus")
    return count, Compute("cuda", "bfloat16", 1)


async def _start(workers: list[Grounder]) -> None:
    try:
        await asyncio.wait_for(asyncio.gather(*(worker.start() for worker in workers)), START_TIMEOUT_S)
    except TimeoutError:
        raise ClawtreeError(f"the workers did not start within {START_TIMEOUT_S} s; see `ray status`") from None


def _build_grounder(
    options: Options,
    engine: Entry[EngineKind],
    model: ModelSource,
    profile: GroundingProfile,
    compute: Compute,
    key: str,
) -> Grounder:
    """Build a grounder, in its actor's process."""
    if options.endpoint:
        return Grounder(EndpointModel(options.endpoint, key, model.name, profile.sampling), profile, options.verbatim)
    build = partial(build_engine, engine, model, options.engine_settings, compute)
    return Grounder(EngineModel(fetch_model(model.here()), profile, build, options.context), profile, options.verbatim)
