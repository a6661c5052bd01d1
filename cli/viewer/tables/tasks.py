"""The table of tasks: how often each was tried and solved, how its score moved, and whether it was set aside."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from statistics import fmean
from typing import Any

from clawtree.cli.viewer.run import ViewedRun
from clawtree.cli.viewer.tables.paging import paged, sorted_rows
from clawtree.cli.viewer.tables.rollouts import source_names
from clawtree.core.errors import chosen
from clawtree.core.storage.index.rows import RolloutSummary


@dataclass(slots=True)
class TaskRow:
    """One task in one phase. Its scores leave out faults, hinted rollouts and invalidated ones."""

    task: str
    phase: str
    attempts: int = 0
    faults: int = 0
    hinted: int = 0
    unearned: int = 0
    """The number of its rollouts in which unearned reward was found."""
    solved: float | None = None
    """The share of full scores."""
    mean: float | None = None
    first: float | None = None
    """The mean score under the earliest policy version that tried it."""
    last: float | None = None
    """The mean score under the latest version, if there is more than one."""
    change: float | None = None
    set_aside: str | None = None
    why: str = ""


_SORTS = {name: attrgetter(name) for name in TaskRow.__dataclass_fields__}
_MARKS: dict[str, Callable[[TaskRow], object]] = {
    "never solved": lambda row: row.solved == 0,
    "always solved": lambda row: row.solved == 1,
    "got worse": lambda row: (row.change or 0) < 0,
    "set aside": attrgetter("set_aside"),
    "hinted": attrgetter("hinted"),
    "unearned reward": attrgetter("unearned"),
}


def task_table(run: ViewedRun, query: Mapping[str, str]) -> dict[str, Any]:
    """Return the page of tasks that the query asks for, with the choices for its filters."""
    rollouts = run.index.rows[:]
    harness = query.get("harness")
    everything = _task_rows(run, [row for row in rollouts if harness in (None, row.harness)])
    rows = [row for row in everything if query.get("phase") in (None, row.phase)]
    if source := query.get("source"):
        rows = [row for row in rows if row.task.startswith(f"{source}/")]
    if text := query.get("text", "").strip().casefold():
        rows = [row for row in rows if text in row.task.casefold()]
    if "mark" in query:
        rows = list(filter(_MARKS[chosen("mark", query["mark"], _MARKS)], rows))
    choices = {
        "harness": sorted({row.harness for row in rollouts} - {""}),
        "phase": sorted({row.phase for row in everything}),
        "source": source_names(run, (row.task for row in everything)),
        "mark": [name for name, test in _MARKS.items() if any(map(test, everything))],
    }
    page = paged(sorted_rows(rows, query.get("sort", "solved"), _SORTS), query, lambda row: row)
    return page | {"total": len(everything), "choices": choices}


def _task_rows(run: ViewedRun, rollouts: list[RolloutSummary]) -> list[TaskRow]:
    """Return a row for each task and phase. A task that was set aside has one even without rollouts."""
    from clawtree.actors.buffer.task_draws import DRAWS_FILE, Draw, read_draws
    from clawtree.bench.metrics import pass_at

    unearned = run.unearned()
    tasks: dict[tuple[str, str], TaskRow] = {}
    for rollout in rollouts:
        key = (rollout.task, rollout.phase)
        row = tasks.get(key) or tasks.setdefault(key, TaskRow(*key))
        row.attempts += not rollout.fault
        row.faults += bool(rollout.fault)
        row.hinted += rollout.hint > 0 and not rollout.fault
        row.unearned += rollout.id in unearned

    scores = defaultdict[tuple[str, str], defaultdict[int, list[float]]](lambda: defaultdict(list))
    for rollout in run.own_scores(rollouts):
        scores[rollout.task, rollout.phase][rollout.version].append(rollout.score or 0)
    for key, by_version in scores.items():
        row = tasks[key]
        own = [score for alike in by_version.values() for score in alike]
        row.solved = pass_at(1, own)
        row.mean = fmean(own)
        row.first = fmean(by_version[min(by_version)])
        if len(by_version) > 1:
            row.last = fmean(by_version[max(by_version)])
            row.change = row.last - row.first

    draws: list[Draw] = run.read(DRAWS_FILE, lambda _: read_draws(run.path), [])
    for draw in {draw.task: draw for draw in draws}.values():
        if draw.set_aside:
            row = tasks.setdefault((draw.task, "train"), TaskRow(draw.task, "train"))
            row.set_aside = draw.set_aside
            row.why = draw.detail
    return [tasks[key] for key in sorted(tasks)]
