"""The seam for where agents work: in a sandbox, on a device, or in something of your own.

A rollout kind is a class. One instance serves a run, and owns three things, in this order:

1. Its checks. `__init__` checks the tasks and settings, and `prepare` the rest once the model is known.
2. Its resources. `reserve` runs once Ray is up, and says how many rollouts fit and what each needs of a node.
3. Its workers. `RolloutWorkers.start` starts one `RolloutWorker` on a node, with whichever actors that needs.

The driver does the rest for every kind: it finds nodes, routes workers to the proxy, and replaces those that die.
To add a kind, write a class with these members or subclass one of jobs/rollout_kinds/, and set
`rollouts.kind=FILE.py:NAME`. The class is loaded before Ray starts, so it should import Ray only in `reserve`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

from clawtree.actors.harness.settings import CHAT, EXTERNAL
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.errors import InputError, require
from clawtree.core.registry import Registry
from clawtree.jobs.config.job_table import Job
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.sources import default_harness

if TYPE_CHECKING:
    from clawtree.actors.harness.needs import Resources
    from clawtree.actors.rollout.worker import RolloutWorker
    from clawtree.actors.runtime.hosting import Host
    from clawtree.jobs.plan.plan import Plan
    from clawtree.proxy.server.admin import ProxyAdmin
    from clawtree.proxy.sessions.session import Limits

T = TypeVar("T")
AUTO = "auto"


class RolloutKind(Protocol):
    """One way of running rollouts, as planned for one run."""

    records_screens: ClassVar[bool]
    """Whether its rollouts store a screenshot for each action."""
    task_tools: ClassVar[str]
    """The module that runs solutions and audits of its tasks, for `clawtree tasks`."""
    tasks: TaskSet
    """The tasks of `tasks.source`, or of several sources, that the job can use."""
    harnesses: list[str]
    """The names under which its rollouts are recorded, in the order of `harness.name`."""
    no_reset: list[str]
    """The ids of the tasks that start from whatever state the last attempt left."""

    @staticmethod
    def can_run(tasks: TaskSet) -> bool:
        """Return whether the tasks are of this kind."""

    def __init__(self, job: Job, settings: Settings, tasks: TaskSet, heldout: TaskSet | None) -> None:
        """Check the tasks against the settings, and fill in those that are left open. A mistake is an `InputError`."""

    def prepare(self, plan: Plan) -> None:
        """Check and install whatever is left, now that the model is known."""

    def harness_versions(self) -> dict[str, str]:
        """Return each harness's version. A resume reuses no rollout of another version."""

    def replay_backend(self) -> Callable[[], Any]:
        """Return what builds the proxy's backend that answers with a task's solution, for `collect.replay`."""

    def reserve(self, run: str, plan: Plan, autoscaler: NodeSupply, stack: ExitStack) -> RolloutWorkers:
        """Ask for whatever the workers share, without waiting for it. It is held until `stack` closes."""


class RolloutWorkers(Protocol):
    """The resources of one kind's rollouts on a running cluster, and the start of its workers."""

    needs: dict[str, Resources]
    """What one rollout of each harness takes of its node."""
    concurrency: int
    """The most rollouts in flight."""
    max_per_node: int | None
    """The most rollouts on one node, if anything but its memory and cores limits them."""
    extra_nodes: int
    """The nodes that it has reserved besides those of the workers."""

    def announce(self, at_once: int, need: Resources) -> None:
        """Tell the user, if that is news, that the nodes have room for `at_once` rollouts of this mean need."""

    def start(self, site: WorkerSite) -> RolloutWorker:
        """Start one worker through `site.start_actor`, and return it."""

    def release(self, worker: str) -> None:
        """Free whatever a dead worker held elsewhere."""

    def keep_only(self, nodes: Collection[str]) -> None:
        """Forget what ran on any but these live nodes."""


class WorkerSite(Protocol):
    """The place that the driver has chosen for one worker."""

    name: str
    node: str
    slots: int
    """The most rollouts that the worker runs at once."""
    proxy: ProxyAdmin
    limits: Limits
    reply_timeout_s: float
    stack: ExitStack
    """Closed when the worker dies or the run ends."""

    def start_actor(self, host: type[Host], build: Callable[[], T], *, restarts: bool = False) -> T:
        """Start an actor on the node, which hosts `build()` and ends with the worker. Return its `Actor.remote`."""


class NodeSupply(Protocol):
    """The part of the autoscaler that a kind may ask."""

    def startable(self, resource: str) -> list[Mapping[str, float]]:
        """List the Ray resources of each node with this resource that may run."""


ROLLOUT_KINDS: Registry[type[RolloutKind]] = Registry(
    "rollouts.kind",
    {
        "sandbox": "clawtree.jobs.rollout_kinds.sandbox:SandboxRollouts",
        "device": "clawtree.jobs.rollout_kinds.device:DeviceRollouts",
        "chat": "clawtree.jobs.rollout_kinds.chat:ChatRollouts",
        "external": "clawtree.jobs.rollout_kinds.external:ExternalRollouts",
    },
)
_KINDS_OF_TASKS = ("sandbox", "device")
"""The kinds among which the tasks choose. Each of the others is chosen by the harness of its name."""


def choose_rollout_kind(settings: Settings, task_sets: Sequence[TaskSet]) -> type[RolloutKind]:
    """Return the kind that `rollouts.kind` names, or with `auto` the first shipped one that runs all the tasks."""
    harness = settings.harness
    if harness.name == [AUTO] and task_sets:
        harness.name = [default_harness(task_sets[0])]
    if settings.rollouts.kind.lower() == AUTO:
        settings.rollouts.kind = AUTO
        if EXTERNAL in harness.name:
            return ROLLOUT_KINDS.entry(EXTERNAL).load()
        if harness.name == [CHAT]:
            return ROLLOUT_KINDS.entry(CHAT).load()
        return _first_that_runs(task_sets, settings)
    name = ROLLOUT_KINDS.canonical(settings.rollouts.kind)
    settings.rollouts.kind = name
    kind = ROLLOUT_KINDS.entry(name).load()
    members = [member for member in vars(RolloutKind) if not member.startswith("_")]
    missing = [member for member in members if not hasattr(kind, member)]
    require(
        not missing,
        f"rollouts.kind={name} lacks {', '.join(missing)}; name a class with the members of RolloutKind",
    )
    require(
        all(kind.can_run(tasks) for tasks in task_sets),
        f"rollouts.kind={name} cannot run these tasks; leave it out, so that the tasks choose",
    )
    return kind


def _first_that_runs(task_sets: Sequence[TaskSet], settings: Settings) -> type[RolloutKind]:
    for name in _KINDS_OF_TASKS:
        kind = ROLLOUT_KINDS.entry(name).load()
        if all(kind.can_run(tasks) for tasks in task_sets):
            return kind
    raise InputError(
        f"tasks={settings.tasks.source} and tasks.heldout={settings.tasks.heldout} need different kinds of rollout "
        f"({', '.join(_KINDS_OF_TASKS)}), and no harness can do both; give two of one kind"
    )
