import pytest
import yaml
from ray.autoscaler._private.util import prepare_config

from clawtree.jobs.launch.autoscaler import Autoscaler, NodeType
from perf.cluster import autoscaled_run
from tests.support.paths import ROOT


def read(file):
    """As `ray up` leaves it on the head."""
    return Autoscaler.from_config(prepare_config(yaml.safe_load((ROOT / file).read_text())))


@pytest.mark.parametrize("file", ["cluster.yaml", "clusters/gcp.yaml"])
def test_a_cloud_file_gives_the_workers_that_may_start(file):
    autoscaler = read(file)
    assert [node["GPU"] for node in autoscaler.startable("GPU")] == [8] * 3
    assert [node["CPU"] for node in autoscaler.startable("CPU")] == [32] * 8
    assert len(autoscaler.startable("kvm")) == 2 and autoscaler.unknown_nodes() == 0


def test_machines_on_premises_are_counted_though_their_resources_are_unknown():
    assert read("clusters/on-premises.yaml").node_types == [NodeType({}, 2, 2)]


def test_the_limit_on_all_workers_holds_for_each_type_and_the_head_is_no_worker():
    types = {"head": {"resources": {"GPU": 1}, "max_workers": 0}, "a": {"resources": {"GPU": 4}}}
    autoscaler = Autoscaler.from_config({"max_workers": 2, "head_node_type": "head", "available_node_types": types})
    assert autoscaler.startable("GPU") == [{"GPU": 4}] * 2


@pytest.mark.long
def test_a_run_trains_on_nodes_that_the_autoscaler_starts_and_releases(tiny_model):
    figures = autoscaled_run.measure([f"model={tiny_model}", "sampling.max_tokens=4", "harness.max_turns=1"])
    assert figures["nodes_started"] == figures["sandbox_nodes_used"] == 2
    assert [figures[name] for name in ("steps", "faulted", "sandboxes_on_head", "nodes_left")] == [2, 0, 0, 0]
