"""The `sandbox` rollout kind: an unmodified harness works on a task's files in a sandbox."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, ClassVar

from clawtree.actors.harness.catalogue import load_harness
from clawtree.actors.harness.custom import for_other_nodes
from clawtree.actors.harness.launch import HarnessKind
from clawtree.actors.harness.settings import CHAT, GUI
from clawtree.actors.sandbox.kinds import SANDBOX_KINDS
from clawtree.actors.sandbox.selection import choose_kind, require_kind
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.errors import require
from clawtree.jobs.config.job_table import Job
from clawtree.jobs.config.settings import Settings, show_setting
from clawtree.jobs.plan import provenance
from clawtree.jobs.plan.plan import Plan, run_coroutine
from clawtree.jobs.plan.private_paths import private_paths
from clawtree.jobs.plan.rollout_kind import NodeSupply, RolloutWorkers
from clawtree.jobs.plan.scoring import require_scorable


class SandboxRollouts:
    """The `RolloutKind` of tasks that need no device."""

    records_screens: ClassVar[bool] = False
    plays_hints: ClassVar[bool] = True
    runs_without_ray: ClassVar[bool] = True
    task_tools: ClassVar[str] = "clawtree.jobs.tasks.sandbox_checks"

    @staticmethod
    def can_run(tasks: TaskSet) -> bool:
        return "device" not in tasks.needs

    def __init__(self, job: Job, settings: Settings, tasks: TaskSet, heldout: TaskSet | None) -> None:
        source = settings.tasks.source
        require(
            GUI not in settings.harness.name,
            f"harness=gui needs tasks on a device, such as apps:train, and {source} has none; use another harness",
        )
        require(
            not (job.is_rl and settings.gui.step_rewards),
            f"gui.step_rewards=true needs tasks on a device, and {source} has none; leave it out",
        )
        require_scorable(settings.verifier, tasks)
        self._task_needs = dict(tasks.needs)
        if heldout:
            require_scorable(settings.verifier, heldout)
            self._task_needs = {**heldout.needs, **tasks.needs}
        self.tasks = tasks
        self.programs = _load_harnesses(settings, needs_mcp="mcp" in self._task_needs)
        self.harnesses = list(self.programs)
        if CHAT in settings.harness.name:
            self.harnesses.insert(settings.harness.name.index(CHAT), CHAT)
        self.no_reset: list[str] = []

    def prepare(self, plan: Plan) -> None:
        """Choose the sandbox, check that it works if this machine is the only node, and install the harnesses."""
        sandbox = plan.settings.sandbox
        sandbox.name = run_coroutine(choose_kind(sandbox, self._task_needs))
        self._sandbox = SANDBOX_KINDS.entry(sandbox.name)
        if not plan.settings.ray.address:
            run_coroutine(require_kind(sandbox.name, self._task_needs))
        for program in self.programs.values():
            program.install()

    def harness_versions(self) -> dict[str, str]:
        return {name: provenance.harness_version(program) for name, program in self.programs.items()}

    def replay_backend(self) -> Callable[[], Any]:
        from clawtree.proxy.backends.replay import ReplayBackend

        return ReplayBackend

    def reserve(self, run: str, plan: Plan, autoscaler: NodeSupply, stack: ExitStack) -> RolloutWorkers:
        from clawtree.jobs.rollout_kinds.sandbox_workers import SandboxWorkers

        private = private_paths(plan.settings)
        programs = {name: for_other_nodes(program, private) for name, program in self.programs.items()}
        return SandboxWorkers(plan, programs, self._sandbox)


def _load_harnesses(settings: Settings, needs_mcp: bool) -> dict[str, HarnessKind]:
    names = settings.harness.name
    programs = dict(load_harness(name) for name in names if name != CHAT)
    recorded = {*programs, *(name for name in names if name == CHAT)}
    require(len(recorded) == len(names), f"harness={show_setting(names)} has a name twice; keep one")
    for name, program in programs.items():
        require(
            program.SPEAKS_MCP or not needs_mcp,
            f"the tasks declare MCP servers, which {name} cannot use; use another harness",
        )
    return programs
