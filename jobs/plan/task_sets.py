"""Loading a run's training and held-out tasks, from one source or several.

The rows of a table that is trained on are not read here: the buffer reads each when it draws it. Tasks that are
evaluated are all read, since each is about to be attempted.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from clawtree.actors.harness.settings import CHAT
from clawtree.bench.scoring.answers.verifiers import ANSWER_VERIFIERS, AnswerVerifier
from clawtree.bench.tables.reader import EVALUATION_SPLITS, TRAINING_SPLITS
from clawtree.bench.tasks.choosing import Chosen, is_table, readable_rows
from clawtree.bench.tasks.filters import TaskFilter, warn_of_unused_patterns
from clawtree.bench.tasks.holding_out import hold_out
from clawtree.bench.tasks.mixture import Mixture, Source
from clawtree.bench.tasks.selection import Selection
from clawtree.bench.tasks.settings import SourceSettings
from clawtree.bench.tasks.sources import TableReading, explain_unreadable, open_source, resolve_source
from clawtree.bench.tasks.task import TaskSet, Unreadable
from clawtree.core.errors import InputError, require
from clawtree.core.strings import abbreviate
from clawtree.jobs.config.job_table import Job
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.scoring import require_scorable
from clawtree.jobs.plan.sources import choose_harnesses, gather_harnesses, harness_shares, list_sources

CHECKED_ROWS = 1000
"""How many rows of a training table are read at the start, so that a wrong column is reported at once."""
_NAMED_IN_LOG = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskSets:
    """The tasks of a run."""

    tasks: TaskSet
    heldout: TaskSet | None = None
    skipped: list[Unreadable] = field(default_factory=list)
    """The tasks that were left out because they cannot be read."""


def load_task_sets(
    job: Job, settings: Settings, only: TaskSet | None = None, rows: Mapping[str, Any] | None = None
) -> TaskSets:
    """Load the tasks, and resolve their sources, harnesses and verifiers in `settings`.

    `only` takes the place of the source's tasks. `rows` are tables in memory, by the names that the settings use.
    """
    entries = list_sources(settings.tasks)
    loader = _Loader(job, settings, rows or {})
    loaded = [loader.load(entry, only) for entry in entries]
    loader.warn_of_unused_settings()
    if not settings.tasks.sources:
        settings.harness.name = entries[0].harness
        settings.tasks.source = entries[0].source
        settings.tasks.heldout = entries[0].heldout
        tasks, heldout = loaded[0]
        assert tasks is not None
        return TaskSets(tasks, heldout, loader.skipped)
    gather_harnesses(settings.harness, entries)
    tasks = _mixture(settings, entries, [training for training, _ in loaded])
    if tasks is None:
        raise InputError("every source is only held out; give one of them `source: PATH`")
    return TaskSets(tasks, _mixture(settings, entries, [heldout for _, heldout in loaded]), loader.skipped)


class _Loader:
    """Loads one source after another, and remembers what they had no use for."""

    def __init__(self, job: Job, settings: Settings, rows: Mapping[str, Any]) -> None:
        self.skipped: list[Unreadable] = []
        self._job = job
        self._settings = settings
        self._rows = rows
        self._filters: list[TaskFilter] = []
        self._has_table = False

    def load(self, entry: SourceSettings, only: TaskSet | None) -> tuple[TaskSet | None, TaskSet | None]:
        """Return a source's tasks for the job, and its held-out tasks if the job trains."""
        own = self._settings.tasks.completed(entry)
        tasks = only
        heldout = None
        if entry.source and only:
            entry.source = resolve_source(entry.source)
        elif entry.source:
            entry.source, tasks, heldout = self._load_main(own, entry.source)
        if entry.heldout and self._job.is_rl:
            entry.heldout, found = self._open(own, entry.heldout, EVALUATION_SPLITS)
            heldout = self._sound(own, entry.heldout, found)
        elif entry.heldout:
            entry.heldout = resolve_source(entry.heldout)
        self._resolve(entry, [each for each in (tasks, heldout) if each])
        return tasks, heldout

    def warn_of_unused_settings(self) -> None:
        warn_of_unused_patterns(self._filters)
        if self._settings.tasks.prompt and not self._has_table:
            log.warning("tasks.prompt has no effect, since no source is a table")

    def _load_main(self, own: SourceSettings, source: str) -> tuple[str, TaskSet, TaskSet | None]:
        """Return the full name of a source, the tasks that the job takes from it, and any share that is held out."""
        job = self._job
        is_test_split = job.scores_heldout and not own.heldout_fraction
        name, found = self._open(own, source, EVALUATION_SPLITS if is_test_split else TRAINING_SPLITS)
        if not own.heldout_fraction:
            return name, self._sound(own, name, found, is_lazy=job.is_rl), None
        training, heldout = hold_out(name, found.tasks, own.heldout_fraction)
        taken = Chosen(heldout if job.scores_heldout else training, found.unreadable)
        tasks = self._sound(own, name, taken, is_lazy=job.is_rl)
        return name, tasks, self._sound(own, name, Chosen(heldout, [])) if job.is_rl else None

    def _open(self, own: SourceSettings, source: str, splits: Sequence[str]) -> tuple[str, Chosen]:
        verifier = own.verifier or self._settings.verifier.name
        check = AnswerVerifier(verifier, own.answer).answers if verifier in ANSWER_VERIFIERS else None
        patterns = TaskFilter(own.include, own.exclude, f"{own.name}/" if own.name else "")
        self._filters.append(patterns)
        reading = TableReading(own.prompt, splits, check, self._rows.get(source))
        return open_source(source, self._settings.seed, own.limit, patterns, reading)

    def _sound(self, own: SourceSettings, source: str, found: Chosen, is_lazy: bool = False) -> TaskSet:
        """Return the tasks that can be read. The others are skipped or refused, as the job and the settings say."""
        tasks = found.tasks
        if is_table(tasks) and is_lazy and len(tasks) > CHECKED_ROWS:
            first = readable_rows(Selection(tasks, range(CHECKED_ROWS)))
            if not len(first.tasks):
                raise InputError(first.unreadable[0].detail)
            if first.unreadable:
                count = len(first.unreadable)
                log.warning(
                    "%d of the first %d rows are no sound tasks: %s", count, CHECKED_ROWS, first.unreadable[0].detail
                )
            return tasks
        if is_table(tasks):
            found = readable_rows(tasks)
        unreadable = found.unreadable
        if not unreadable:
            return found.tasks
        if not len(found.tasks):
            raise InputError(explain_unreadable(source, found))
        require(
            self._job.is_rl or self._settings.tasks.skip_unreadable,
            f"{explain_unreadable(source, found)}. To go on without them, which changes the benchmark, "
            "add tasks.skip_unreadable=true",
        )
        total = len(found.tasks) + len(unreadable)
        ids = abbreviate([each.id for each in unreadable], _NAMED_IN_LOG)
        log.warning("%d of the %d tasks of %s cannot be read, and are skipped: %s", len(unreadable), total, source, ids)
        log.warning("The first: %s. summary.json has every reason", unreadable[0].detail)
        named = Source(own.name or "", found.tasks)
        self.skipped += [replace(each, id=named.full_id(each.id)) for each in unreadable]
        return found.tasks

    def _resolve(self, entry: SourceSettings, task_sets: Sequence[TaskSet]) -> None:
        """Give a source its harnesses and its verifier, and check that those fit its tasks."""
        settings = self._settings
        if not task_sets:
            return
        self._has_table |= any(map(is_table, task_sets))
        least_plain = min(task_sets, key=is_table)
        entry.harness = choose_harnesses(settings.harness, entry, least_plain)
        is_one_of_several = bool(settings.tasks.sources)
        has_own_scores = not any("verifier" in tasks.needs for tasks in task_sets)
        if not (is_one_of_several and has_own_scores and settings.verifier.name in ANSWER_VERIFIERS):
            entry.verifier = entry.verifier or settings.verifier.name
        verifier = replace(settings.verifier, name=entry.verifier)
        entry.verifier = verifier.name
        for tasks in task_sets:
            if CHAT in entry.harness and not is_table(tasks):
                _require_no_workspace(tasks)
            if entry.verifier in ANSWER_VERIFIERS and not is_table(tasks):
                answer = entry.answer or settings.tasks.answer
                AnswerVerifier(entry.verifier, answer).answers(tasks.about(0).path, tasks[0].metadata)
            if is_one_of_several:
                require(
                    "device" not in tasks.needs,
                    f"{entry.name} holds tasks on a device, which cannot be one of several sources; give it alone",
                )
                require_scorable(verifier, tasks)


def _require_no_workspace(tasks: TaskSet) -> None:
    for index in range(len(tasks)):
        task = tasks[index]
        require(
            not (task.checker or task.files or task.mcp_servers or task.dynamic or task.device),
            f"{tasks.about(index).path} needs a workspace or a device, and harness=chat is one model call with "
            "neither; use another harness",
        )


def _mixture(settings: Settings, entries: Sequence[SourceSettings], sets: Sequence[TaskSet | None]) -> Mixture | None:
    sources = [
        Source(entry.name or "", tasks, entry.weight, harness_shares(settings.harness, entry))
        for entry, tasks in zip(entries, sets, strict=True)
        if tasks
    ]
    return Mixture(sources) if sources else None
