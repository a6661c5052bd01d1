import pytest

from clawtree.actors.learner.dry_run_batch import dry_run_groups
from clawtree.trainer.batch import build_batch
from clawtree.trainer.forest.partition import plan_chains, plan_forest
from clawtree.trainer.forest.passes import PassBudget
from clawtree.trainer.memory import planned_loads
from clawtree.trainer.settings import AlgorithmSettings


def forest_of(groups, algorithm="grpo"):
    forest = build_batch(groups, AlgorithmSettings(algorithm)).forest
    return forest.depths.numpy(), forest.subtree_end.numpy()


@pytest.mark.parametrize(
    ("context", "chunk", "workers"), [(65536, 4096, 8), (65536, 16384, 3), (17512, 16384, 4), (2048, 4096, 1)]
)
def test_every_worker_holds_the_context_and_a_full_pass_twice(context, chunk, workers):
    groups = dry_run_groups(context, chunk, workers, vocabulary=320, version=7)
    assert all(len(rollout.tokens(-1)) == context and rollout.calls[-1].versions[0] == 7 for rollout in groups[0])
    for plan in plan_forest(*forest_of(groups), workers, chunk, break_even=6 * 4096):
        fullest = [load for load in planned_loads(plan, PassBudget(chunk)) if load.running_tokens >= 0.93 * chunk]
        assert sum(load.held_tokens >= context + 0.9 * chunk for load in fullest) == 2


@pytest.mark.parametrize("algorithm", ["grpo", "gspo", "gigpo", "ppo"])
def test_a_model_on_chains_gets_two_of_full_length_for_each_worker(algorithm):
    depths, _ = forest_of(dry_run_groups(500, 4096, 3, 320, 0, chains=True), algorithm)
    assert [[len(chain.rows) for chain in plan] for plan in plan_chains(depths, 3)] == [[499, 499]] * 3
