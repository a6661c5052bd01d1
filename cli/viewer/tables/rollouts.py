"""One page of the table of rollouts, with a chart of a search's share or of one task's scores."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from statistics import fmean
from typing import Any

from clawtree.cli.viewer.curves import Line, chart
from clawtree.cli.viewer.run import Steps, ViewedRun
from clawtree.cli.viewer.tables.paging import number_in, paged, sorted_rows
from clawtree.cli.viewer.tables.search import Search
from clawtree.core.errors import chosen
from clawtree.core.storage.index.rows import RolloutSummary

_CHOICES = ("harness", "phase", "end")
_SORTS = ("task", "harness", "phase", "version", "group", "score", "end", "calls", "wall_s")
_PHASES = {"train": "training", "eval": "held-out"}

Test = Callable[[RolloutSummary], object]


def rollout_table(run: ViewedRun, query: Mapping[str, str]) -> dict[str, Any]:
    """Return the page of rows that the query asks for, with the choices for its filters."""
    everything = run.index.rows[:]
    steps = run.steps()
    invalidated = run.invalidated()
    unearned = run.unearned()
    marks = _marks(run, steps)
    rows = _filtered(everything, query, steps, marks)
    filters = {name: value for name, value in query.items() if name not in ("page", "run", "step")}
    drawn = None
    search = Search(run, query) if query.get("search", "").strip() else None
    unsearched = 0
    if search:
        across_steps = _filtered(everything, filters, steps, marks) if "step" in query else rows
        searched = search.among_indexed(across_steps)
        unsearched = len(across_steps) - len(searched)
        shares = ((row, search.finds(row)) for row in searched)
        drawn = _over_steps("Share of rollouts that match", shares, steps, filters)
        rows = list(filter(search.finds, rows))
    elif "task" in query:
        own = run.own_scores(_filtered(everything, filters, steps, marks))
        drawn = _over_steps("Mean score of this task", ((row, row.score or 0) for row in own), steps, filters)

    def describe(row: RolloutSummary) -> dict[str, Any]:
        return row._asdict() | {
            "void": row.id in invalidated,
            "step": steps.of(row),
            "estimated": steps.is_estimated(row),
            "unearned": unearned.get(row.id),
            "found": search.passage(row) if search else None,
        }

    keys: dict[str, Test] = {name: attrgetter(name) for name in _SORTS}
    keys |= {"finished": attrgetter("segment", "offset"), "step": steps.of}
    order = query.get("sort", "-finished")
    choices = {name: sorted(set(map(attrgetter(name), everything)) - {""}) for name in _CHOICES}
    choices["source"] = source_names(run, map(attrgetter("task"), everything))
    choices["mark"] = [name for name, test in marks.items() if any(map(test, everything))]
    return paged(rows[::-1] if order == "-finished" else sorted_rows(rows, order, keys), query, describe) | {
        "total": len(everything),
        "choices": choices,
        "chart": drawn,
        "unsearched": unsearched,
        "has_steps": steps.last is not None,
    }


def source_names(run: ViewedRun, tasks: Iterable[str]) -> list[str]:
    return sorted({task.partition("/")[0] for task in set(tasks) if "/" in task}) if run.has_sources() else []


def _marks(run: ViewedRun, steps: Steps) -> dict[str, Test]:
    """Return a test for each mark that the table can filter by."""
    unearned = run.unearned()
    return {
        "hinted": attrgetter("hint"),
        "forked": attrgetter("fork_of"),
        "continued": lambda row: row.replayed and not row.fork_of,
        "unearned reward": lambda row: row.id in unearned,
        "not trained on": lambda row: row.phase == "train" and steps.of(row) is None,
    }


def _filtered(
    rows: list[RolloutSummary], query: Mapping[str, str], steps: Steps, marks: Mapping[str, Test]
) -> list[RolloutSummary]:
    wanted: dict[str, object] = {name: query.get(name) for name in (*_CHOICES, "task")}
    wanted |= {name: number_in(query, name) for name in ("version", "group")}
    for name, value in wanted.items():
        if value is not None:
            field = attrgetter(name)
            rows = [row for row in rows if field(row) == value]
    if (step := number_in(query, "step")) is not None:
        rows = [row for row in rows if steps.of(row) == step]
    if source := query.get("source"):
        rows = [row for row in rows if row.task.startswith(f"{source}/")]
    if "mark" in query:
        rows = list(filter(marks[chosen("mark", query["mark"], marks)], rows))
    if text := query.get("text", "").strip().casefold():
        rows = [row for row in rows if text in row.task.casefold() or row.id.startswith(text)]
    if (low := number_in(query, "low")) is not None:
        rows = [row for row in rows if row.score is not None and row.score >= low]
    if (high := number_in(query, "high")) is not None:
        rows = [row for row in rows if row.score is not None and row.score <= high]
    return rows


def _over_steps(
    title: str, values: Iterable[tuple[RolloutSummary, float]], steps: Steps, filters: Mapping[str, str]
) -> dict[str, Any] | None:
    """Return a chart of the mean value at each step, with a line for each phase. Without steps there is none."""
    alike = defaultdict[tuple[str, int], list[float]](list)
    for row, value in values:
        if (step := steps.of(row)) is not None:
            alike[row.phase, step].append(value)
    lines = defaultdict[str, Line](Line)
    for (phase, step), own in sorted(alike.items(), reverse=True):
        lines[_PHASES.get(phase, phase)].values[step] = fmean(own)
    return chart(title, lines, filters=filters) if lines else None
