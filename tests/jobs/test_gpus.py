"""Ray takes a node's GPUs on trust, so reserving them needs none."""

import os
from contextlib import ExitStack
from dataclasses import replace

import pytest
import ray
from ray.core.generated.autoscaler_pb2 import ClusterConfig

from clawtree.actors import hosting
from clawtree.actors.cluster import ray_cluster
from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.settings import RaySettings
from clawtree.api import ClawtreeError, InputError, load_settings
from clawtree.jobs import gpus
from clawtree.jobs.gpus import GpuSupply, gpu_supply, plan_bundles
from clawtree.jobs.hardware import Hardware
from clawtree.jobs.monitor import Monitor
from tests.support.commands import wait_until


@pytest.mark.parametrize(("nodes", "message"), [([4, 4], "needs 10 GPUs, and 8"), ([6, 3, 3], "too few nodes")])
def test_engines_that_fit_nowhere_are_refused_at_once(nodes, message):
    engines = EngineSettings("vllm", count=2, tensor_parallel=4)
    assert plan_bundles(engines, 2, GpuSupply([4, 6], 10)) == [4, 4, 1, 1]
    with pytest.raises(InputError, match=message):
        plan_bundles(engines, 2, GpuSupply(nodes, sum(nodes)))


def test_only_one_engine_and_one_learner_share_a_gpu():
    assert plan_bundles(EngineSettings(), 1, GpuSupply([1], 1)) == [1]
    assert plan_bundles(EngineSettings(), 1, GpuSupply([2], 2)) == [1, 1]
    with pytest.raises(InputError, match="needs 2 GPUs"):
        plan_bundles(EngineSettings(count=2), 0, GpuSupply([1], 1))


def devices_of_a_run(words, shares):
    """What each model actor may use, when they take `shares` times a GPU's share."""

    class Devices:
        async def visible(self):
            return os.environ["CUDA_VISIBLE_DEVICES"].split(",")

    settings, actors = load_settings(None, ["ray.address=auto", *words]), []
    with ExitStack() as stack:
        hardware = Hardware(settings, settings.engine, Monitor(), stack)
        compute = hardware.compute(settings.learner.workers)
        for index, share in enumerate(shares):
            place = hardware.take(replace(compute, share=compute.share * share))
            actors.append(hosting.Actor(hosting.Engine, f"test-{len(shares)}", Devices, index=index, **place))
            stack.callback(ray.kill, actors[-1].handle)
        return ray.get([actor.submit("visible") for actor in actors], timeout=120)


@pytest.mark.slow
def test_gpus_are_reserved_together_and_given_back(monkeypatch):
    start = ray.init
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(ray, "init", lambda **options: start(num_gpus=4, **options))
    with ray_cluster(RaySettings(dashboard=False)):
        devices = devices_of_a_run(["engine=vllm", "engine.tensor_parallel=2", "learner.workers=2"], [2, 1, 1])
        assert list(map(len, devices)) == [2, 1, 1] and {d for own in devices for d in own} == set("0123")
        wait_until(lambda: gpu_supply() == GpuSupply([4], 4), 30)

        with gpus.reserved([3], Monitor()):
            wait_until(lambda: gpu_supply().free == 1, 30)
            engine, learner = devices_of_a_run([], [1, 1])
            assert engine == learner

        wait_until(lambda: gpu_supply().free == 4, 30)
        groups = [{"resources": {"GPU": 4}, "max_count": 1}, {"resources": {"GPU": 8}, "max_count": 2}]
        monkeypatch.setattr(gpus.state, "get_cluster_config", lambda: ClusterConfig(node_group_configs=groups))
        assert gpu_supply() == GpuSupply([4, 8, 8], 20)
        monkeypatch.setattr(gpus, "START_TIMEOUT_S", 1)
        with pytest.raises(ClawtreeError, match="reserving 8 GPUs did not end"), gpus.reserved([8], Monitor()):
            pass
