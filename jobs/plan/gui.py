"""What is checked of tasks on devices before Ray starts."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from clawtree.actors.device.catalogue import open_source
from clawtree.actors.harness.settings import DEFAULT_HARNESS, GUI
from clawtree.actors.model_files.local import fetch_model
from clawtree.bench.gui_tasks.apps.seeded import SeededTasks
from clawtree.bench.tasks.selection import Selection
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.errors import require
from clawtree.core.vision import image_layout
from clawtree.gui_agent.agent import AgentProfile, load_profile
from clawtree.gui_agent.skills import Skill, advice_from, read_skills, snapshot_of
from clawtree.jobs.config.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BackEnd:
    kind: str
    capacity: int | None
    """The devices that exist, where they are not made on demand."""
    needs_kvm: bool = False

    @property
    def is_local(self) -> bool:
        """Whether its devices run beside the rollout workers."""
        return self.capacity is None and not self.needs_kvm


def choose_harness(settings: Settings, sets: Sequence[TaskSet]) -> bool:
    """Whether it is the GUI agent."""
    on_devices, harness = ["device" in each.needs for each in sets], settings.harness
    gui = any(on_devices)
    require(
        all(on_devices) or not gui,
        f"of tasks={settings.tasks.source} and tasks.heldout={settings.tasks.heldout}, only one runs on a device, "
        "and no harness can do both; give two of one kind",
    )
    if gui and harness.name == [DEFAULT_HARNESS]:
        harness.name = [GUI]
    require(
        not gui or harness.name == [GUI],
        f"harness={','.join(harness.name)} cannot operate the device that the tasks run on; "
        "use harness=gui, or leave it out",
    )
    require(
        gui or not sets or GUI not in harness.name,
        f"harness=gui needs tasks on a device, such as apps:train, and {settings.tasks.source} has none; "
        "use another harness",
    )
    return gui


def load_agent(settings: Settings) -> AgentProfile:
    """A model that points in the pixels of a scaled image must be shown just that image."""
    profile = load_profile(settings.gui.profile)
    coordinates, most = profile.coordinates, settings.sampling.max_image_pixels
    require(most != 0, "sampling.max_image_pixels=0 hides every screenshot; leave it out, or use gui.blank=true")
    if most and coordinates.space == "resized" and coordinates.resize:
        require(
            most >= coordinates.resize.max_pixels,
            f"sampling.max_image_pixels={most} would shift the clicks of gui.profile={profile.name}, which are in "
            "pixels; leave it out, and lower max_pixels in a copy of the profile",
        )
    return profile


def require_sight(model: str) -> None:
    require(
        image_layout(fetch_model(model)),
        f"model={model} would be shown no screenshot, as it is not of a family whose images Clawtree reads, or "
        "lacks its preprocessor_config.json; give a model such as Qwen/Qwen3-VL-2B-Instruct",
    )


def check_step_rewards(settings: Settings, gui: bool) -> None:
    """For training."""
    if not settings.gui.step_rewards:
        return
    algorithm = settings.algorithm
    require(gui, f"gui.step_rewards=true needs tasks on a device, and {settings.tasks.source} has none; leave it out")
    require(
        algorithm.name == "gigpo" or algorithm.plugin,
        f"algorithm={algorithm.name} would ignore gui.step_rewards; use algorithm=gigpo, "
        "which with algorithm.turn_weight=0 is GRPO on the outcome plus the step rewards",
    )
    require(
        settings.verifier.judge,
        "gui.step_rewards=true needs a vision model to rate the steps; add judge=URL and verifier.judge_model=NAME",
    )


def freeze_skills(settings: Settings) -> list[Skill]:
    """They are read once, and the setting is made to name their snapshot."""
    if not settings.gui.skills:
        return []
    settings.gui.skills = str(snapshot := snapshot_of(settings.gui.skills))
    if not (skills := read_skills(snapshot)):
        log.info("%s holds no skills", snapshot)
    advice_from(skills, "An encoder that cannot be loaded fails here, and not in each worker.")
    return skills


def find_back_ends(settings: Settings, sets: Sequence[TaskSet]) -> list[BackEnd]:
    """In the order of the sets."""
    kinds = []
    for tasks in sets:
        device = tasks[0].device
        assert device is not None
        kinds.append(device.kind)
        steps, id = _largest_step_limit(tasks)
        if settings.harness.max_turns and steps > settings.harness.max_turns:
            log.warning(
                "%s allows %d steps, and harness.max_turns=%d ends it sooner", id, steps, settings.harness.max_turns
            )
    return [_back_end(kind, settings) for kind in dict.fromkeys(kinds)]


def repeatable(job: str, settings: Settings, tasks: TaskSet) -> TaskSet:
    """Keep tasks with no reset from being attempted twice, since the first success would pay for every later try."""
    if "reset" not in tasks.needs:
        return tasks
    kept = [index for index in range(len(tasks)) if (device := tasks[index].device) is None or device.resets]
    if len(kept) == len(tasks):
        return tasks
    problem = f"{len(tasks) - len(kept)} of {len(tasks)} tasks have no reset, and stay solved after one success"
    if job != "train":
        require(settings.tasks.attempts == 1, f"{problem}; give each a `reset`, or use tasks.attempts=1")
        return tasks
    require(kept, f"{problem}, so they cannot be trained on; give each a `reset`")
    log.warning("%s, so they are set aside", problem)
    return Selection(tasks, kept)


def without_reset(sets: Sequence[TaskSet]) -> list[str]:
    """Their ids."""
    tasks = (each[index] for each in sets if "reset" in each.needs for index in range(len(each)))
    ids = list(dict.fromkeys(task.id for task in tasks if task.device and not task.device.resets))
    if ids:
        log.warning(
            "%d of the tasks, such as %s, have no reset: each episode starts where the last one left the device. "
            "One that is solved by then gets no score",
            *(len(ids), ids[0]),
        )
    return ids


def _largest_step_limit(tasks: TaskSet) -> tuple[int, str]:
    """With a task that has it. Seeded families take turns, and each has one limit."""
    whole = tasks.whole if isinstance(tasks, Selection) else tasks
    count = min(len(tasks), len(whole.families)) if isinstance(whole, SeededTasks) else len(tasks)
    return max((task.device.max_steps or 0, task.id) for task in map(tasks.__getitem__, range(count)) if task.device)


def _back_end(kind: str, settings: Settings) -> BackEnd:
    """Those that are made on demand are not looked for on a cluster's head, where they do not run."""
    needs_kvm = kind == "android" and bool(settings.devices.emulator_image)
    if settings.ray.address and (needs_kvm or kind in ("browser", "desktop", "live_web", "webarena")):
        return BackEnd(kind, None, needs_kvm)
    return BackEnd(kind, open_source(kind, settings.devices).capacity, needs_kvm)
