"""Collecting without Ray, and comparing what `sft` would train on with what the proxy recorded."""

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.harness.catalogue import load_harness
from clawtree.actors.harness.runner import HarnessRunner, ModelLimits
from clawtree.actors.harness.settings import HarnessSettings
from clawtree.actors.rollout.sandbox_rollout import SandboxRolloutWorker
from clawtree.actors.rollout.settings import RolloutSettings
from clawtree.bench.scoring.verifier import Scoring
from clawtree.core.records.rollout import call_tokens
from clawtree.proxy.backends.replay import ReplayBackend
from clawtree.proxy.sessions.session import Limits
from tests.support.proxy import running_proxy


async def collect_one(sandboxes, task, harness, backend=None, profile="small"):
    """Without a `backend`, the task's solution is replayed."""
    settings, kinds = HarnessSettings([harness], profile=profile), dict([load_harness(harness)])
    async with running_proxy(backend or ReplayBackend(), 3600) as proxy:
        runner = HarnessRunner(kinds, settings, ModelLimits(200_000, 4000, 3600), sandboxes, proxy.admin)
        parts = sandboxes, runner, proxy.admin, Scoring(timeout_s=60)
        worker = SandboxRolloutWorker(RolloutSettings(), Limits(30, keep_requests=True), *parts, replay=backend is None)
        return await worker.run(Assignment(task, harness, "eval", 0, 0, 0, 0))


def targets(calls):
    """Each trained reply, behind its whole context."""
    return [(list(call_tokens(calls, index)), list(call.reply)) for index, call in enumerate(calls) if call.reply]
