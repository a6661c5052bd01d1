"""GPUs from Ray's real autoscaler. Ray takes a node's GPUs on trust, so this needs none."""

import math
import os
from contextlib import ExitStack

import pytest
import ray

from clawtree.actors.runtime import hosting
from clawtree.actors.runtime.hosting import submit
from clawtree.api import ClawtreeError, InputError, load_settings
from clawtree.jobs.launch import gpus
from clawtree.jobs.launch.autoscaler import Autoscaler
from clawtree.jobs.launch.hardware import Hardware
from clawtree.jobs.supervision.supervisor import Supervisor
from perf.cluster.autoscaling import autoscaling_cluster
from tests.jobs.launch.test_gpu_layout import GPU_RECIPES
from tests.support.commands import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with autoscaling_cluster() as cluster:
        yield cluster


def hardware_of(stack, recipe, *words, supervisor=None):
    settings = load_settings(recipe, ["ray.address=auto", *words])
    parts = settings, settings.engine, settings.learner.workers, Autoscaler.of_cluster()
    return Hardware(*parts, supervisor or Supervisor(), stack)


def devices_of_a_run(recipe, *words):
    """The GPUs that each engine and each rank would see, as (node, device) pairs."""

    class Devices:
        async def visible(self):
            node = ray.get_runtime_context().get_node_id()
            return {(node, device) for device in os.environ["CUDA_VISIBLE_DEVICES"].split(",")}

    with ExitStack() as stack:
        hardware = hardware_of(stack, recipe, *words)
        engines = hardware.engine_placements()
        actors = []
        for index, place in enumerate([*engines, *hardware.learner_placements()]):
            actors.append(hosting.Actor(hosting.Engine, os.urandom(4).hex(), Devices, index=index, **place))
            stack.callback(actors[-1].kill)
        seen = ray.get([submit(actor.remote.visible) for actor in actors], timeout=300)
    wait_until(lambda: sum(gpus.free_gpus(Autoscaler.of_cluster())) == 24, 60)
    return seen[: len(engines)], seen[len(engines) :]


def check_recipe(recipe, *words):
    settings = load_settings(recipe, words)
    engines, ranks = devices_of_a_run(recipe, *words)
    of_engines, of_ranks = set().union(*engines), set().union(*ranks)
    assert list(map(len, engines)) == [settings.engine.tensor_parallel] * settings.engine.count
    assert len(of_engines) == settings.engine.tensor_parallel * settings.engine.count
    assert len(of_ranks) == len(ranks) == settings.learner.workers
    assert len({node for node, _ in of_ranks}) == math.ceil(settings.learner.workers / 8)
    assert of_engines == of_ranks if settings.engine.colocate == "true" else of_engines.isdisjoint(of_ranks)


@pytest.mark.long
def test_gpu_nodes_are_started_for_a_run_and_released_after_it(cluster, monkeypatch, caplog):
    assert gpus.free_gpus(Autoscaler.of_cluster()) == [8, 8, 8] and not cluster.workers()
    with ExitStack() as stack, pytest.raises(InputError, match="needs 32 GPUs, and 24 are free or can be started"):
        hardware_of(stack, "qwen3-8b-openclaw", "learner.workers=32").request_gpus()

    cluster.sold_out.write_text("gpus")
    supervisor, autoscaler = Supervisor(), Autoscaler.of_cluster()
    supervisor.callbacks.append(autoscaler.report_failed_launches)
    with monkeypatch.context() as patch, ExitStack() as stack:
        patch.setattr(gpus, "START_TIMEOUT_S", 1)
        hardware = hardware_of(stack, "qwen3-4b-1gpu", supervisor=supervisor)
        with pytest.raises(ClawtreeError, match="reserving 1 GPUs did not end"):
            hardware.engine_placements()
        wait_until(lambda: supervisor.pause() or "could not start a node of type gpus" in caplog.text, 60)
    cluster.sold_out.write_text("")

    check_recipe("qwen3-8b-8gpu", "learner.workers=4", "engine.count=2", "engine.tensor_parallel=2")
    check_recipe("qwen3-8b-openclaw", "engine.count=2")
    wait_until(lambda: not cluster.workers(), 120)


@pytest.mark.long
def test_every_gpu_recipe_gets_its_nodes_with_its_learner_on_the_fewest(cluster):
    for recipe in GPU_RECIPES:
        check_recipe(recipe)
    for count in (4, 12, 16):
        check_recipe("qwen3-8b-claude-code", f"engine.count={count}")
    wait_until(lambda: not cluster.workers(), 120)
