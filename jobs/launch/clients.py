"""What a run knows of the agents outside that make its rollouts. This module is read before Ray is imported."""

from dataclasses import dataclass, field

from clawtree.jobs.plan.plan import Plan


@dataclass(frozen=True)
class Clients:
    """The `clients` of a rollout kind that opens a port, and starts no workers."""

    admin_key: str = field(repr=False)
    name_tasks: bool
    """Whether the clients bring their own tasks, and not the run."""


def clients_of(plan: Plan) -> Clients | None:
    return getattr(plan.rollouts, "clients", None)
