"""The `chat` rollout kind: each rollout is one model call, so it needs no sandbox."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial
from importlib import metadata
from typing import TYPE_CHECKING, Any, ClassVar

from clawtree.actors.harness.needs import Resources
from clawtree.actors.harness.settings import CHAT
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.errors import InputError, require
from clawtree.jobs.config.job_table import Job
from clawtree.jobs.config.settings import Settings, show_setting
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.plan.rollout_kind import NodeSupply, RolloutWorkers, WorkerSite
from clawtree.jobs.plan.scoring import require_scorable

if TYPE_CHECKING:
    from clawtree.actors.rollout.worker import RolloutWorker


class ChatRollouts:
    """The `RolloutKind` of a run whose only harness is `chat`."""

    records_screens: ClassVar[bool] = False
    plays_hints: ClassVar[bool] = True
    runs_without_ray: ClassVar[bool] = True
    task_tools: ClassVar[str] = "clawtree.jobs.tasks.chat_checks"

    @staticmethod
    def can_run(tasks: TaskSet) -> bool:
        return "device" not in tasks.needs

    def __init__(self, job: Job, settings: Settings, tasks: TaskSet, heldout: TaskSet | None) -> None:
        names = settings.harness.name
        require(names == [CHAT], f"rollouts.kind=chat cannot run harness={show_setting(names)}; leave it out")
        require(
            not (job.is_rl and settings.gui.step_rewards),
            "gui.step_rewards=true needs tasks on a device, and harness=chat has none; leave it out",
        )
        for task_set in filter(None, [tasks, heldout]):
            require_scorable(settings.verifier, task_set)
        self.tasks = tasks
        self.harnesses = [CHAT]
        self.no_reset: list[str] = []

    def prepare(self, plan: Plan) -> None:
        """Do nothing: there is nothing to install."""

    def harness_versions(self) -> dict[str, str]:
        return {CHAT: metadata.version("clawtree")}

    def replay_backend(self) -> Callable[[], Any]:
        raise InputError("harness=chat has no solutions to replay; collect from endpoint=URL")

    def reserve(self, run: str, plan: Plan, autoscaler: NodeSupply, stack: ExitStack) -> RolloutWorkers:
        return ChatWorkers(plan)


class ChatWorkers:
    """The `RolloutWorkers` of chat rollouts. Each is one actor, and needs no other."""

    def __init__(self, plan: Plan) -> None:
        from clawtree.actors.rollout.chat_rollout import NEEDS

        rollouts = plan.settings.rollouts
        self._scoring = plan.scoring
        self.needs = {CHAT: NEEDS.with_overrides(rollouts.memory_mb, rollouts.cpus)}
        self.concurrency = rollouts.concurrency
        self.max_per_node: int | None = None
        self.extra_nodes = 0

    def announce(self, at_once: int, need: Resources) -> None:
        """Do nothing: the engines, and not the nodes, limit how many calls are worth having in flight."""

    def start(self, site: WorkerSite) -> "RolloutWorker":
        from clawtree.actors.rollout.chat_rollout import ChatPlan, ChatRolloutWorker
        from clawtree.actors.runtime import hosting

        chat = ChatPlan(site.limits, site.reply_timeout_s, self._scoring)
        return site.start_actor(hosting.RolloutWorker, partial(ChatRolloutWorker, chat, site.proxy))

    def release(self, worker: str) -> None:
        """Do nothing: a worker holds only its sessions."""

    def keep_only(self, nodes: Collection[str]) -> None:
        """Do nothing: no actor outlives its worker."""
