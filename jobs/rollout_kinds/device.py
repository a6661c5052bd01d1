"""The `device` rollout kind: the GUI agent operates a browser, a desktop or a phone."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import metadata
from typing import Any, ClassVar

from clawtree.actors.device import catalogue
from clawtree.actors.harness.settings import DEFAULT_HARNESS, GUI
from clawtree.actors.model_files.local import fetch_model
from clawtree.bench.gui_tasks.apps.seeded import SeededTasks
from clawtree.bench.scoring.settings import VerifierSettings
from clawtree.bench.tasks.selection import Selection
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.errors import require
from clawtree.core.records.image_layout import image_layout
from clawtree.gui_agent.agent import AgentProfile, load_profile
from clawtree.gui_agent.skills import Skill, advice_from, read_skills, snapshot_of
from clawtree.jobs.config.job_table import Job
from clawtree.jobs.config.settings import Settings, show_setting
from clawtree.jobs.plan.digests import digest
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.plan.rollout_kind import NodeSupply, RolloutWorkers
from clawtree.jobs.plan.scoring import require_scorable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BackEnd:
    """One kind of device that a run's tasks need."""

    kind: str
    capacity: int | None
    """The number of devices that exist, or `None` if they are made on demand."""
    needs_kvm: bool = False

    @property
    def is_local(self) -> bool:
        """Whether its devices run beside the rollout workers."""
        return self.capacity is None and not self.needs_kvm


class DeviceRollouts:
    """The `RolloutKind` of tasks on a device."""

    records_screens: ClassVar[bool] = True
    task_tools: ClassVar[str] = "clawtree.jobs.tasks.device_checks"

    @staticmethod
    def can_run(tasks: TaskSet) -> bool:
        return "device" in tasks.needs

    def __init__(self, job: Job, settings: Settings, tasks: TaskSet, heldout: TaskSet | None) -> None:
        self.tasks = repeatable_tasks(job, settings, tasks)
        task_sets = [self.tasks, heldout] if heldout else [self.tasks]
        _choose_gui_harness(settings)
        if job.is_rl and settings.gui.step_rewards:
            _check_step_rewards(settings)
        for task_set in task_sets:
            _require_scorable_screens(settings.verifier, task_set)
            require_scorable(settings.verifier, task_set)
        self.harnesses = [GUI]
        self.back_ends = find_back_ends(settings, task_sets)
        self.no_reset = ids_without_reset(task_sets)
        self.skills = _freeze_skills(settings)
        self.profile = _load_agent_profile(settings)

    def prepare(self, plan: Plan) -> None:
        """Refuse a model that could not see the screen."""
        if plan.samples:
            require(
                image_layout(fetch_model(plan.model)),
                f"model={plan.model} would be shown no screenshot, as it is not of a family whose images Clawtree "
                "reads, or lacks its preprocessor_config.json; give a model such as Qwen/Qwen3-VL-2B-Instruct",
            )

    def harness_versions(self) -> dict[str, str]:
        version = f"{metadata.version('clawtree')}, profile {self.profile.name} {self.profile.hash}"
        if self.skills:
            version += f", skills {digest(self.skills)}"
        return {GUI: version}

    def replay_backend(self) -> Callable[[], Any]:
        from clawtree.actors.rollout.gui.model import ScriptedReplayBackend

        return ScriptedReplayBackend

    def reserve(self, run: str, plan: Plan, autoscaler: NodeSupply, stack: ExitStack) -> RolloutWorkers:
        from clawtree.jobs.rollout_kinds.device_workers import DeviceWorkers

        return DeviceWorkers(run, plan, self, autoscaler, stack)


def _choose_gui_harness(settings: Settings) -> None:
    """Replace the default harness by the GUI agent, and refuse any other."""
    harness = settings.harness
    if harness.name == [DEFAULT_HARNESS]:
        harness.name = [GUI]
    require(
        harness.name == [GUI],
        f"harness={show_setting(harness.name)} cannot operate the device that the tasks run on; "
        "use harness=gui, or leave it out",
    )


def _check_step_rewards(settings: Settings) -> None:
    algorithm = settings.algorithm
    require(
        algorithm.load().uses_step_rewards,
        f"algorithm={algorithm.name} would ignore gui.step_rewards; use algorithm=gigpo, "
        "which with algorithm.turn_weight=0 is GRPO on the outcome plus the step rewards",
    )
    require(
        settings.verifier.judge,
        "gui.step_rewards=true needs a vision model to rate the steps; add judge=URL and verifier.judge_model=NAME",
    )


def _require_scorable_screens(verifier: VerifierSettings, tasks: TaskSet) -> None:
    require(
        not verifier.name,
        f"verifier={verifier.name} scores workspaces, and tasks on a device have none; leave it out",
    )
    require(
        "judge" not in tasks.needs or (verifier.judge and verifier.rubrics),
        f"{tasks.needs.get('judge')} has no verifier, so a vision model must judge its screens; "
        "add judge=URL and verifier.judge_model=NAME, and keep verifier.rubrics=true",
    )


def _load_agent_profile(settings: Settings) -> AgentProfile:
    """Load `gui.profile`. A model that points in the pixels of a scaled image must be shown just that image."""
    profile = load_profile(settings.gui.profile)
    coordinates = profile.coordinates
    max_pixels = settings.sampling.max_image_pixels
    require(max_pixels != 0, "sampling.max_image_pixels=0 hides every screenshot; leave it out, or use gui.blank=true")
    if max_pixels and coordinates.space == "resized" and coordinates.resize:
        require(
            max_pixels >= coordinates.resize.max_pixels,
            f"sampling.max_image_pixels={max_pixels} would shift the clicks of gui.profile={profile.name}, which are "
            "in pixels; leave it out, and lower max_pixels in a copy of the profile",
        )
    return profile


def _freeze_skills(settings: Settings) -> list[Skill]:
    """Read the skills once, and make `gui.skills` name their snapshot, so that later edits do not reach the run."""
    if not settings.gui.skills:
        return []
    snapshot = snapshot_of(settings.gui.skills)
    settings.gui.skills = str(snapshot)
    skills = read_skills(snapshot)
    if not skills:
        log.info("%s holds no skills", snapshot)
    advice_from(skills, "An encoder that cannot be loaded fails here, and not in each worker.")
    return skills


def find_back_ends(settings: Settings, task_sets: Sequence[TaskSet]) -> list[BackEnd]:
    """Return the back ends of the task sets, in their order. Warn where `harness.max_turns` cuts a task short."""
    max_turns = settings.harness.max_turns
    kinds = []
    for tasks in task_sets:
        device = tasks[0].device
        assert device is not None
        kinds.append(device.kind)
        steps, task_id = _largest_step_limit(tasks)
        if max_turns and steps > max_turns:
            log.warning("%s allows %d steps, and harness.max_turns=%d ends it sooner", task_id, steps, max_turns)
    return [_find_back_end(kind, settings) for kind in dict.fromkeys(kinds)]


def _find_back_end(kind: str, settings: Settings) -> BackEnd:
    """Look for a back end's devices. Those made on demand are not looked for on a cluster's head, which runs none."""
    traits = catalogue.back_end(kind)
    needs_kvm = traits.needs_kvm(settings.devices)
    if settings.ray.address and (needs_kvm or traits.per_node):
        return BackEnd(kind, None, needs_kvm)
    return BackEnd(kind, catalogue.open_source(kind, settings.devices).capacity, needs_kvm)


def _largest_step_limit(tasks: TaskSet) -> tuple[int, str]:
    """Return the largest `max_steps` of the tasks, and the id of a task that has it."""
    whole = tasks.whole if isinstance(tasks, Selection) else tasks
    count = len(tasks)
    if isinstance(whole, SeededTasks):  # Its families take turns, and each has one limit.
        count = min(count, len(whole.families))
    examined = (tasks[index] for index in range(count))
    return max((task.device.max_steps or 0, task.id) for task in examined if task.device)


def repeatable_tasks(job: Job, settings: Settings, tasks: TaskSet) -> TaskSet:
    """Keep tasks with no reset from being attempted twice, since the first success would pay for every later try."""
    if "reset" not in tasks.needs:
        return tasks
    devices = [tasks[index].device for index in range(len(tasks))]
    kept = [index for index, device in enumerate(devices) if device is None or device.resets]
    if len(kept) == len(tasks):
        return tasks
    problem = f"{len(tasks) - len(kept)} of {len(tasks)} tasks have no reset, and stay solved after one success"
    if not job.is_rl:
        require(settings.tasks.attempts == 1, f"{problem}; give each a `reset`, or use tasks.attempts=1")
        return tasks
    require(kept, f"{problem}, so they cannot be trained on; give each a `reset`")
    log.warning("%s, so they are set aside", problem)
    return Selection(tasks, kept)


def ids_without_reset(task_sets: Sequence[TaskSet]) -> list[str]:
    """Return the ids of the tasks that have no reset, and warn of them."""
    candidates = (tasks[index] for tasks in task_sets if "reset" in tasks.needs for index in range(len(tasks)))
    ids = list(dict.fromkeys(task.id for task in candidates if task.device and not task.device.resets))
    if ids:
        log.warning(
            "%d of the tasks, such as %s, have no reset: each episode starts where the last one left the device. "
            "One that is solved by then gets no score",
            len(ids),
            ids[0],
        )
    return ids
