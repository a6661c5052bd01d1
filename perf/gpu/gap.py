"""The gap between the log-probabilities of the embedded engine and the learner, both in bfloat16."""

import asyncio
from collections.abc import Iterator

from clawtree.core.errors import require
from clawtree.core.records.rollout import Call, Rollout
from clawtree.trainer.forest.executor import ForestExecutor
from clawtree.trainer.forest.forest import build_forest
from clawtree.trainer.forest.passes import PassBudget
from clawtree.trainer.model.head import LogprobHead
from clawtree.trainer.model.policy import Placement, PolicyModel
from clawtree.trainer.settings import LearnerSettings
from perf.gpu.engine import make_requests, sample_all, start_engine
from perf.gpu.workload import Workload

REQUESTS = 8
MAX_GAP = 0.25
"""The default of `learner.max_logprob_gap` in bfloat16."""


def measure(workload: Workload) -> Iterator[dict]:
    forest = build_forest(asyncio.run(sampled_rollouts(workload)))
    network = PolicyModel(workload.folder, "policy", LearnerSettings(), Placement(workload.device, "bfloat16"))
    logprobs = ForestExecutor(network, LogprobHead(1.0), PassBudget(workload.pass_tokens)).evaluate(forest)[:, 0].cpu()
    gaps = (logprobs - forest.targets.logprobs).abs()
    yield {"mean": float(gaps.mean()), "max": float(gaps.max()), "tokens": len(gaps)}
    require(gaps.mean() < MAX_GAP, f"the mean gap is over {MAX_GAP}, at which a run stops")


async def sampled_rollouts(workload: Workload) -> list[Rollout]:
    requests = make_requests(workload, REQUESTS)
    engine = start_engine(workload, "bfloat16")
    try:
        samples = await sample_all(engine, requests)
    finally:
        await engine.close()
    calls = [
        Call(added=request.prompt, reply=sample.tokens, logprobs=sample.logprobs, versions=sample.versions)
        for request, sample in zip(requests, samples, strict=True)
    ]
    return [Rollout(id="", task="", harness="", calls=[call]) for call in calls]
