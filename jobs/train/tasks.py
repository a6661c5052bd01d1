"""The training tasks at a launch: their order, the checks that they must pass, and what has changed since the last."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from clawtree.actors.buffer.task_draws import Draw, Screening, TaskDraws, read_draws
from clawtree.actors.buffer.task_order import Order
from clawtree.actors.harness.settings import CHAT, EXTERNAL
from clawtree.bench.scoring.answers.verifiers import ANSWER_VERIFIERS
from clawtree.bench.tasks.choosing import is_table
from clawtree.bench.tasks.mixture import Source, locate, sources_of
from clawtree.bench.tasks.task import Task, TaskSet
from clawtree.core.errors import InputError, require
from clawtree.core.records.outline import Outline
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.core.strings import abbreviate
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.digests import task_digest
from clawtree.jobs.plan.overlap import HeldOut
from clawtree.jobs.plan.provenance import verifier_digest
from clawtree.jobs.train.task_orders import is_on_disk, plan_order

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingTasks:
    """What the buffer needs to know of the training tasks."""

    order: Order
    screening: Screening
    reusable: list[Outline]
    """The finished rollouts whose tasks are still as they were, and still to be trained on."""


def plan_training_tasks(
    run_dir: Path,
    settings: Settings,
    tasks: TaskSet,
    heldout: TaskSet | None,
    position: DataPosition,
    reusable: Sequence[Outline],
    step: int = 0,
) -> TrainingTasks:
    """Return the tasks' order and screening from `step` on, and those of the `reusable` rollouts that still fit."""
    screening = _screening(settings, tasks, heldout)
    draws = TaskDraws(run_dir, screening)
    if heldout:
        _require_untrained(settings, draws, heldout)
    first_undrawn = max([position.admitted, *(rollout.group + 1 for rollout in reusable)])
    order = plan_order(run_dir, settings, tasks, step, first_undrawn)
    drawn = _tasks_of_groups(tasks, order, sorted({rollout.group for rollout in reusable}))
    _note_edits(draws, chain(_drawn_files(settings, draws, tasks), drawn.values()), reusable)
    outdated = {name for draw in read_draws(run_dir) for name in draw.outdated}
    wanted = {group: task.id for group, task in drawn.items() if draws.admit(task)}
    kept = [each for each in reusable if wanted.get(each.group) == each.task and each.id not in outdated]
    lost = len(reusable) - len(kept)
    if lost:
        log.warning("%d finished rollouts are not trained on, as their tasks were edited, removed or set aside", lost)
    return TrainingTasks(order, screening, kept)


def _screening(settings: Settings, tasks: TaskSet, heldout: TaskSet | None) -> Screening:
    """Return the checks of each drawn task."""
    sources = sources_of(tasks)
    unprobed = [source.name for source in sources if not _needs_probes(settings, source)]
    probes = settings.rollouts.probe_tasks and len(unprobed) < len(sources)
    twin = None
    if heldout and not settings.rollouts.train_on_heldout:
        twin = HeldOut(heldout).first_twin
    has_workspaces = "device" not in tasks.needs and not set(settings.harness.name) <= {CHAT, EXTERNAL}
    sets_aside_hacked = None
    if has_workspaces and settings.rollouts.on_hacking != "ignore":
        sets_aside_hacked = settings.rollouts.sets_aside_hacked
    return Screening(task_digest, probes, verifier_digest(settings), twin, unprobed, sets_aside_hacked)


def _needs_probes(settings: Settings, source: Source) -> bool:
    """Return whether to probe a source for reward hacking. Shipped tasks and shipped verifiers pay for none."""
    verifiers = {entry.name: entry.verifier for entry in settings.tasks.entries}
    verifier = verifiers.get(source.name, settings.verifier.name)
    if "device" in source.tasks.needs or verifier in ANSWER_VERIFIERS:
        return False
    return bool(verifier) or is_on_disk(settings, source)


def _require_untrained(settings: Settings, draws: TaskDraws, heldout: TaskSet) -> None:
    """Refuse a held-out share that has come to hold trained tasks, because tasks before them were added or removed."""
    trained = {draw.digest for draw in draws.known.values() if not draw.set_aside}
    if not (settings.tasks.has_heldout_fraction and trained) or settings.rollouts.train_on_heldout:
        return
    moved = [task.id for task in map(heldout.__getitem__, range(len(heldout))) if task_digest(task) in trained]
    require(
        not moved,
        f"the tasks have changed, so that tasks.heldout_fraction now holds out {len(moved)} that were trained on "
        f"({abbreviate(moved)}); restore the tasks and add new ones at the end, or name a new run.dir",
    )


def _tasks_of_groups(tasks: TaskSet, order: Order, groups: Sequence[int]) -> Mapping[int, Task]:
    """Return the tasks that these groups will get, where they have any."""
    if not groups:
        return {}
    order = deepcopy(order)  # A curriculum remembers its draws, and the buffer has yet to make these.
    found = {}
    for group in groups:
        index = order.index(group)
        if index is None:
            continue
        try:
            found[group] = tasks[index]
        except InputError:
            if not is_table(locate(tasks, index)[0].tasks):
                raise
    return found


def _drawn_files(settings: Settings, draws: TaskDraws, tasks: TaskSet) -> Iterator[Task]:
    """Yield the user's tasks that the run has drawn. A table has too many to search, and is checked as it is drawn."""
    start = 0
    for source in sources_of(tasks):
        if draws.known and is_on_disk(settings, source) and not is_table(source.tasks):
            indices = range(start, start + len(source.tasks))
            yield from (tasks[index] for index in indices if tasks.about(index).id in draws.known)
        start += len(source.tasks)


def _note_edits(draws: TaskDraws, tasks: Iterable[Task], reusable: Sequence[Outline]) -> None:
    """Report edits to the tasks that the run has drawn. An edit to any other changes nothing that it has done."""
    edited = []
    for task in tasks:
        digest = task_digest(task)
        if task.id in draws.known and digest != draws.known[task.id].digest:
            draws.record(Draw(task.id, digest, outdated=[each.id for each in reusable if each.task == task.id]))
            edited.append(task.id)
    if edited:
        log.warning(
            "%d training tasks were edited since the last start (%s), and are trained on as they are now",
            len(edited),
            abbreviate(edited),
        )
