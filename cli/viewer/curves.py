"""A run's metrics as charts, each with a line per harness or per kind. Every step is sent."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from clawtree.cli.viewer.run import ViewedRun

ALL = "all"
HEADLINES = {
    "reward": "Mean score",
    "heldout": "Held-out score",
    "reward by source": "Mean score by source",
    "heldout by source": "Held-out score by source",
    "hints": "Hints",
    "signal_fraction": "Share of groups with a signal",
    "truncated_fraction": "Share of replies cut off",
    "turns": "Calls per rollout",
    "reply_length": "Tokens per reply",
    "end": "How rollouts ended",
    "unearned_reward": "Unearned reward",
    "prefix_lost": "Prefix lost per turn",
    "loss": "Loss",
    "kl_teacher": "KL to the teacher",
    "entropy": "Entropy",
    "grad_norm": "Gradient norm",
    "lr": "Learning rate",
    "logprob_gap": "Log-probability gap",
    "staleness": "Staleness, in versions",
    "time": "The learner's time, in seconds",
}
"""The main charts' titles, in their order on the page. The other metrics follow under their own names."""
_COUNTED_KINDS = ("end", "calls")
_ALONE = ("hints/given_tokens", "hints/no_source")
"""Counts that would dwarf the shares beside them."""


@dataclass
class Line:
    """A line's values by step, with their confidence intervals where there are any."""

    values: dict[int, float] = field(default_factory=dict)
    intervals: dict[int, tuple[float, float]] = field(default_factory=dict)


Lines = Mapping[str, Line]


def metric_lines(run: ViewedRun) -> dict[str, dict[str, Line]]:
    """Return the lines of each chart, in the order of the page."""
    lines = defaultdict[str, defaultdict[str, Line]](lambda: defaultdict(Line))
    by_key = defaultdict[str, dict[int, float]](dict)
    for metrics in run.metrics():
        for key, value in metrics.items():
            if isinstance(value, int | float) and math.isfinite(value):
                by_key[key][metrics["step"]] = value
    for key, values in by_key.items():
        if key != "step" and not _is_heldout(key):
            name, line = _chart_and_line(key)
            lines[name][line].values = values
    for entry in run.summary().get("heldout") or []:  # Only the summary has step 0, and the intervals.
        parts = {
            "heldout": {ALL: entry["overall"]} | entry["by_harness"],
            "heldout by source": entry.get("by_source", {}),
            "heldout by category": entry["by_category"],
        }
        for name, results in parts.items():
            for line, result in results.items():
                if line and (score := result.get("mean_score")):
                    lines[name][line].values[entry["step"]] = score["value"]
                    lines[name][line].intervals[entry["step"]] = (score["low"], score["high"])
    return {name: dict(sorted(lines[name].items(), key=lambda item: item[0] != ALL)) for name in in_order(lines)}


def in_order(names: Mapping[str, object]) -> list[str]:
    return [name for name in HEADLINES if name in names] + sorted(names.keys() - HEADLINES.keys())


def charts(run: ViewedRun, everything: bool) -> list[dict[str, Any]]:
    """Return the main charts, or all. A job without steps gets one chart, of its running mean score."""
    found = metric_lines(run)
    if not found and (means := _running_means(run)):
        return [chart("Mean score so far", means, axis="rollout")]
    return [
        metric_chart(name, _informative_lines(name, lines), leads_to_rollouts=run.trains)
        for name, lines in found.items()
        if everything or name in HEADLINES
    ]


def metric_chart(name: str, lines: Lines, leads_to_rollouts: bool) -> dict[str, Any]:
    phase = "eval" if name.startswith("heldout") else "train"
    drawn = chart(HEADLINES.get(name, name), lines, filters={"phase": phase} if leads_to_rollouts else None)
    return drawn | {"headline": name in HEADLINES}


def chart(title: str, lines: Lines, axis: str = "step", filters: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Return a chart whose lines share one axis, with `None` where a line has no value.

    With `filters`, a point leads to the table of rollouts under those and its step.
    """
    steps = sorted({step for line in lines.values() for step in line.values})
    drawn = []
    for name, line in lines.items():
        intervals = list(map(line.intervals.get, steps)) if line.intervals else None
        drawn.append({"name": name, "values": list(map(line.values.get, steps)), "intervals": intervals})
    return {"title": title, "axis": axis, "headline": True, "filters": filters, "steps": steps, "lines": drawn}


def _is_heldout(key: str) -> bool:
    return key.startswith("heldout/") or key.rpartition("/")[2] == "heldout"


def _chart_and_line(key: str) -> tuple[str, str]:
    """Return the names of the chart and of the line that show a metric."""
    first, _, rest = key.partition("/")
    if first in ("harness", "source") and "/" in rest:
        part, _, metric = rest.rpartition("/")
        return (metric if first == "harness" else f"{metric} by source"), part
    return (key, ALL) if key in _ALONE else (first, rest or ALL)


def _informative_lines(name: str, lines: Lines) -> Lines:
    """Drop the kinds that never occurred, and a total that only repeats its one part."""
    if name in _COUNTED_KINDS:
        return {kind: line for kind, line in lines.items() if any(line.values.values())}
    parts = {part: line for part, line in lines.items() if part != ALL}
    return parts if list(parts.values()) == [lines.get(ALL)] else lines


def _running_means(run: ViewedRun) -> Lines:
    """Return each harness's mean score after each of its rollouts."""
    scores = defaultdict[str, list[float]](list)
    for row in run.own_scores(run.index.rows[:]):
        scores[row.harness or ALL].append(row.score or 0)
    return {
        harness: Line({count: total / count for count, total in enumerate(accumulate(own), 1)})
        for harness, own in sorted(scores.items())
    }
