"""Turning a plan into the functions that build its buffer, and the source of its proxy's replies."""

from collections.abc import Callable
from functools import partial

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.jobs.plan.plan import Plan
from clawtree.proxy.backends.endpoint import EndpointBackend
from clawtree.proxy.sessions.session import Backend


def buffer_builder(plan: Plan, kind: Callable[..., RolloutBuffer] = RolloutBuffer) -> Callable[[], RolloutBuffer]:
    rollouts = plan.settings.rollouts
    shares = dict(zip(plan.harnesses, plan.settings.harness.shares, strict=False))
    return partial(
        kind,
        plan.folder.path,
        shares,
        plan.settings.seed,
        rollouts.retries,
        max_fault_rate=rollouts.max_fault_rate,
        max_crash_rate=rollouts.max_crash_rate,
    )


def backend_without_engines(plan: Plan) -> Callable[[], Backend]:
    """Return what builds the proxy's backend, for a run that replays solutions or calls an endpoint."""
    if plan.replays and plan.rollouts:
        return plan.rollouts.replay_backend()
    assert plan.endpoint is not None
    return partial(EndpointBackend, plan.endpoint, plan.model, plan.settings.sampling, plan.context)
