"""The order of the training tasks at a launch, which goes on from where the run's earlier launches left it."""

import logging
from dataclasses import asdict
from pathlib import Path

from clawtree.actors.buffer.curriculum import Curriculum, read_history
from clawtree.actors.buffer.mixed_order import MixedOrder, SourceTurns
from clawtree.actors.buffer.task_order import Order, RowOrder, TaskList, TaskOrder
from clawtree.bench.tasks.choosing import is_table
from clawtree.bench.tasks.mixture import Mixture, Source, sources_of
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.errors import require
from clawtree.core.storage.journal import Journal
from clawtree.core.strings import abbreviate
from clawtree.jobs.config.settings import Settings

LISTS_VERSION = 1

log = logging.getLogger(__name__)


def plan_order(run_dir: Path, settings: Settings, tasks: TaskSet, step: int, first_undrawn: int) -> Order:
    """Return the order from a checkpoint's `step` on. Groups below `first_undrawn` keep their tasks."""
    sources = sources_of(tasks)
    if not isinstance(tasks, Mixture):
        return _source_order(run_dir, settings, sources[0], step, first_undrawn)
    turns = SourceTurns([source.weight for source in sources])
    orders = [
        _source_order(run_dir, settings, source, step, turns.count(number, first_undrawn))
        for number, source in enumerate(sources)
    ]
    return MixedOrder(turns, orders, [len(source.tasks) for source in sources])


def is_on_disk(settings: Settings, source: Source) -> bool:
    """Return whether a source is the user's files. Shipped tasks have a name, and cannot be edited."""
    paths = {entry.name: entry.source for entry in settings.tasks.entries}
    return Path(paths.get(source.name) or settings.tasks.source or "").is_absolute()


def _source_order(run_dir: Path, settings: Settings, source: Source, step: int, first_undrawn: int) -> Order:
    tasks = source.tasks
    seed = source.seed(settings.seed)
    ids = []
    if is_on_disk(settings, source) and not is_table(tasks):
        ids = [tasks.about(index).id for index in range(len(tasks))]
    if settings.tasks.curriculum:
        path = _journal_path(run_dir, "curriculum", source)
        history = read_history(path, step)
        require(len(history) == step, f"{path} lacks some of the run's {step} steps; restore it, or name a new run.dir")
        return Curriculum(len(tasks), seed, path, history, ids)
    if is_table(tasks):
        return RowOrder(len(tasks), seed)
    lists = _revise_lists(_journal_path(run_dir, "task_lists", source), ids, seed, first_undrawn) if ids else []
    return TaskOrder(len(tasks), seed, lists)


def _journal_path(run_dir: Path, stem: str, source: Source) -> Path:
    return run_dir / "rollouts" / (f"{stem}-{source.name}.jsonl" if source.name else f"{stem}.jsonl")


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
