import itertools
import random
import re

import pytest
import yaml

from clawtree.actors.engine.settings import EngineSettings
from clawtree.api import InputError, load_settings
from clawtree.jobs.config.recipe import RECIPES
from clawtree.jobs.launch.autoscaler import Autoscaler
from clawtree.jobs.launch.gpu_layout import Bundle, plan_layout
from tests.support.paths import ROOT

CLUSTER = yaml.safe_load((ROOT / "cluster.yaml").read_text())
GPU_RECIPES = sorted(path.stem for path in RECIPES.glob("*.yaml") if load_settings(path).device == "cuda")


def engines(count=1, width=1, colocate="auto"):
    return EngineSettings("vllm", count=count, tensor_parallel=width, colocate=colocate)


@pytest.mark.parametrize("name", GPU_RECIPES)
def test_a_gpu_recipe_fits_the_cluster_file_with_the_gpus_that_it_names(name):
    settings = load_settings(name)
    free = [node["GPU"] for node in Autoscaler.from_config(CLUSTER).startable("GPU")]
    layout = plan_layout(settings.engine, settings.learner.workers, free)
    stated = re.search(r"(\d+|one) GPUs? of 80 GB", (RECIPES / f"{name}.yaml").read_text())[1]
    assert str(layout.gpus) == stated.replace("one", "1")


@pytest.mark.parametrize(
    ("engine", "learners", "free", "bundles"),
    [
        (engines(), 1, [2], [Bundle(1, learners=1), Bundle(1, engines=1)]),
        (engines(), 1, [1], [Bundle(1, learners=1, engines=1)]),
        (engines(colocate="Yes"), 1, [2], [Bundle(1, learners=1, engines=1)]),
        (engines(8), 8, [8], [Bundle(8, learners=8, engines=8)]),
        (engines(4, 2), 16, [8, 8], [Bundle(8, learners=8, engines=4), Bundle(8, learners=8)]),
        (engines(1, 2), 1, [2], [Bundle(2, learners=1, engines=1)]),
        (engines(3), 2, [4], [Bundle(2, learners=2, engines=2), Bundle(1, engines=1)]),
        (engines(2, colocate="true"), 0, [2], [Bundle(1, engines=1)] * 2),
        (None, 12, [4, 8, 8], [Bundle(8, learners=8), Bundle(4, learners=4)]),
    ],
)
def test_engines_and_learner_take_turns_only_when_asked_or_short_of_gpus(engine, learners, free, bundles):
    assert plan_layout(engine, learners, free).bundles == bundles


@pytest.mark.parametrize(
    ("engine", "learners", "free", "message"),
    [
        (engines(2, 4, "off"), 2, [4, 4], "needs 10 GPUs, and 8 .* leave engine.colocate=false out"),
        (engines(2, 4), 2, [6, 3, 3], "too few nodes have 4 GPUs"),
        (engines(2), 0, [1], "needs 2 GPUs, and 1"),
        (engines(4), 16, [8], "needs 16 GPUs, and 8"),
    ],
)
def test_what_fits_nowhere_is_refused_at_once(engine, learners, free, message):
    with pytest.raises(InputError, match=message):
        plan_layout(engine, learners, free)


def test_servers_that_others_run_cannot_take_turns():
    with pytest.raises(InputError, match="cannot put the servers"):
        load_settings(None, ["engine.urls=http://a:1", "engine.colocate=true"])


@pytest.mark.parametrize("seed", range(200))
def test_the_learner_lies_on_the_fewest_nodes_that_leave_the_engines_room(seed):
    draws = random.Random(seed)
    free = [draws.choice([1, 2, 3, 4, 6, 8]) for _ in range(draws.randint(1, 4))]
    engine = engines(draws.randint(1, 6), draws.choice([1, 1, 2, 4]), "false")
    learners = draws.randint(1, 12)
    possible = [
        sum(map(bool, shares))
        for shares in itertools.product(*(range(gpus + 1) for gpus in free))
        if sum(shares) == learners
        and sum((gpus - share) // engine.tensor_parallel for gpus, share in zip(free, shares, strict=True))
        >= engine.count
    ]
    if not possible:
        with pytest.raises(InputError):
            plan_layout(engine, learners, free)
        return
    bundles = plan_layout(engine, learners, free).bundles
    assert sum(bundle.learners for bundle in bundles) == learners
    assert sum(bundle.engines for bundle in bundles) == engine.count
    assert sum(bool(bundle.learners) for bundle in bundles) == min(possible)
