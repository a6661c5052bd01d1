"""The training tasks at a launch: their order, the checks that they must pass, and what has changed since the last."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from clawtree.actors.buffer.task_draws import Draw, Screening, TaskDraws, read_draws
from clawtree.actors.buffer.task_order import TaskList, TaskOrder
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.core.storage.journal import Journal
from clawtree.core.strings import abbreviate
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.digests import task_digest
from clawtree.jobs.plan.overlap import HeldOut
from clawtree.jobs.plan.provenance import verifier_digest

LISTS_FILE = "rollouts/task_lists.jsonl"
LISTS_VERSION = 1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingTasks:
    """What the buffer needs to know of the training tasks."""

    order: TaskOrder
    screening: Screening
    reusable: list[Rollout]
    """The finished rollouts whose tasks are still as they were, and still to be trained on."""


def plan_training_tasks(
    run_dir: Path,
    settings: Settings,
    tasks: TaskSet,
    heldout: TaskSet | None,
    position: DataPosition,
    reusable: Sequence[Rollout],
) -> TrainingTasks:
    """Return the tasks' order and screening, and those of the `reusable` rollouts that still fit them."""
    is_on_disk = Path(settings.tasks.source or "").is_absolute()  # Shipped tasks have a name, and cannot be edited.
    screening = _screening(settings, tasks, heldout, is_on_disk)
    draws = TaskDraws(run_dir, screening)
    lists = []
    if is_on_disk:
        ids = [tasks.about(index).id for index in range(len(tasks))]
        first_undrawn = max([position.admitted, *(rollout.group + 1 for rollout in reusable)])
        lists = _revise_lists(run_dir / LISTS_FILE, ids, settings.seed, first_undrawn)
        _note_edits(draws, tasks, ids, reusable)
    order = TaskOrder(len(tasks), settings.seed, lists)
    outdated = {name for draw in read_draws(run_dir) for name in draw.outdated}
    wanted = {}
    for group in {rollout.group for rollout in reusable}:
        index = order.index(group)
        if index is None:
            continue
        task = tasks[index]
        if draws.admit(task):
            wanted[group] = task.id
    kept = [each for each in reusable if wanted.get(each.group) == each.task and each.id not in outdated]
    lost = len(reusable) - len(kept)
    if lost:
        log.warning("%d finished rollouts are not trained on, as their tasks were edited, removed or set aside", lost)
    return TrainingTasks(order, screening, kept)


def _screening(settings: Settings, tasks: TaskSet, heldout: TaskSet | None, is_on_disk: bool) -> Screening:
    """Return the checks of each drawn task.

    The probes for reward hacking skip shipped tasks, which pay for none, unless a user's verifier scores them.
    """
    needs_probes = (is_on_disk or bool(settings.verifier.name)) and "device" not in tasks.needs
    twin = None
    if heldout and not settings.rollouts.train_on_heldout:
        twin = HeldOut(heldout).first_twin
    return Screening(task_digest, settings.rollouts.probe_tasks and needs_probes, verifier_digest(settings), twin)


def _revise_lists(path: Path, ids: list[str], seed: int, first_undrawn: int) -> list[TaskList]:
    """Return every list of task ids that the run has had. A new one is stored if the tasks have changed."""
    lists = Journal(path).read_records(LISTS_VERSION, TaskList)
    if lists and lists[-1].ids == ids:
        return lists
    latest = TaskList(ids)
    if lists:
        before = lists[-1].ids
        latest = TaskOrder(len(before), seed, lists).revised(ids, first_undrawn)
        for verb, names in (("added", set(ids) - set(before)), ("removed", set(before) - set(ids))):
            if names:
                log.warning(
                    "%d training tasks were %s since the last start (%s); the others keep their order in this epoch",
                    len(names),
                    verb,
                    abbreviate(sorted(names)),
                )
    Journal(path, durable=False).append_record(LISTS_VERSION, asdict(latest))
    return [*lists, latest]


def _note_edits(draws: TaskDraws, tasks: TaskSet, ids: list[str], reusable: Sequence[Rollout]) -> None:
    """Report edits to the tasks that the run has drawn. An edit to any other changes nothing that it has done."""
    edited = []
    for index, name in enumerate(ids):
        if name not in draws.known:
            continue
        digest = task_digest(tasks[index])
        if digest != draws.known[name].digest:
            draws.record(Draw(name, digest, outdated=[rollout.id for rollout in reusable if rollout.task == name]))
            edited.append(name)
    if edited:
        log.warning(
            "%d training tasks were edited since the last start (%s), and are trained on as they are now",
            len(edited),
            abbreviate(edited),
        )
