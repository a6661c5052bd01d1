"""A run's metrics as charts, each with a line per harness or per kind."""

import math
from collections import defaultdict
from itertools import accumulate
from typing import Any

from clawtree.cli.viewer.run import ViewedRun

MAX_POINTS = 600
ALL = "all"
HEADLINES = {
    "reward": "Mean score",
    "heldout": "Held-out score",
    "signal_fraction": "Share of groups with a signal",
    "truncated_fraction": "Share of replies cut off",
    "prefix_lost": "Prefix lost per turn",
    "turns": "Calls per rollout",
    "reply_length": "Tokens per reply",
    "end": "How rollouts ended",
    "loss": "Loss",
    "entropy": "Entropy",
    "grad_norm": "Gradient norm",
    "logprob_gap": "Log-probability gap",
    "staleness": "Staleness, in versions",
    "time": "The learner's time, in seconds",
}
"""The main charts' titles, in their order on the page. The other metrics follow under their own names."""
_COUNTED_KINDS = ("end", "calls")

Points = list[tuple[float, float]]


def charts(run: ViewedRun) -> list[dict[str, Any]]:
    """Return a chart for each metric. A job without steps gets one chart, of its running mean score."""
    lines = defaultdict[str, defaultdict[str, Points]](lambda: defaultdict(list))
    for metrics in run.metrics():
        for key, value in metrics.items():
            if key != "step" and isinstance(value, int | float) and math.isfinite(value) and not _is_heldout(key):
                chart, name = _chart_and_line(key)
                lines[chart][name].append((metrics["step"], value))
    for entry in run.summary().get("heldout") or []:  # Only the summary has step 0.
        parts = {"heldout": {ALL: entry["overall"]} | entry["by_harness"], "heldout by category": entry["by_category"]}
        for chart, results in parts.items():
            for name, result in results.items():
                score = (result.get("mean_score") or {}).get("value")
                if score is not None:
                    lines[chart][name].append((entry["step"], score))
    if not lines and (means := _running_means(run)):
        return [_chart("Mean score so far", "rollout", means, headline=True)]
    order = [chart for chart in HEADLINES if chart in lines] + sorted(lines.keys() - HEADLINES.keys())
    return [
        _chart(
            HEADLINES.get(chart, chart), "step", _informative_lines(chart, lines[chart]), headline=chart in HEADLINES
        )
        for chart in order
    ]


def _is_heldout(key: str) -> bool:
    return key.startswith("heldout/") or key.rpartition("/")[2] == "heldout"


def _chart_and_line(key: str) -> tuple[str, str]:
    """Return the names of the chart and of the line that show a metric."""
    first, _, rest = key.partition("/")
    if first == "harness" and "/" in rest:
        harness, _, chart = rest.rpartition("/")
        return chart, harness
    return first, rest or ALL


def _informative_lines(chart: str, lines: dict[str, Points]) -> dict[str, Points]:
    """Drop the kinds that never occurred, and a total that only repeats its one part."""
    if chart in _COUNTED_KINDS:
        return {name: points for name, points in lines.items() if any(value for _, value in points)}
    parts = {name: points for name, points in lines.items() if name != ALL}
    return parts if list(parts.values()) == [lines.get(ALL)] else lines


def _running_means(run: ViewedRun) -> dict[str, Points]:
    """Return each harness's mean score after each of its rollouts."""
    invalidated = run.invalidated()
    scores = defaultdict[str, list[float]](list)
    for row in run.index.rows[:]:
        if row.score is not None and row.id not in invalidated:
            scores[row.harness or ALL].append(row.score)
    return {
        harness: [(count, total / count) for count, total in enumerate(accumulate(own), 1)]
        for harness, own in scores.items()
    }


def _chart(title: str, axis: str, lines: dict[str, Points], headline: bool) -> dict[str, Any]:
    drawn = [{"name": name, "points": _thinned(lines[name])} for name in sorted(lines)]
    return {"title": title, "axis": axis, "headline": headline, "lines": drawn}


def _thinned(points: Points) -> Points:
    """Downsample a long line. Each stretch keeps its lowest and its highest point, so no spike is lost."""
    if len(points) <= MAX_POINTS:
        return points
    width = math.ceil(2 * len(points) / MAX_POINTS)
    kept = {points[0], points[-1]}
    for start in range(0, len(points), width):
        kept.update(pick(points[start : start + width], key=lambda point: point[1]) for pick in (min, max))
    return sorted(kept)
