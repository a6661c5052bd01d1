"""Several runs on the same charts, with the settings in which they differ."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from clawtree.cli.viewer.curves import ALL, HEADLINES, Line, in_order, metric_chart, metric_lines
from clawtree.cli.viewer.overview import facts, scores
from clawtree.cli.viewer.run import ViewedRun
from clawtree.cli.viewer.runs import RunSet

DRAWN_AT_FIRST = 8
"""How many of the latest runs are drawn until some are chosen."""
_ALWAYS_DIFFERENT = {"run.dir"}


def comparison(runs: RunSet, query: Mapping[str, str]) -> dict[str, Any]:
    """Return all the runs, and the charts and settings of those that `drawn` names, one on each line."""
    known = runs.all()
    latest = sorted(known, key=lambda name: known[name].stamp("config.yaml") or (0, 0))[-DRAWN_AT_FIRST:]
    wanted = query["drawn"].split("\n") if "drawn" in query else latest
    drawn = {name: run for name, run in known.items() if name in wanted}
    return {
        "runs": [{"name": name, "drawn": name in drawn, **facts(run), **scores(run)} for name, run in known.items()],
        "problems": [problem for run in known.values() for problem in list(run.problems.values())],
        "charts": _charts(drawn, everything="everything" in query),
        "settings": _differing_settings(drawn),
    }


def _charts(runs: Mapping[str, ViewedRun], everything: bool) -> list[dict[str, Any]]:
    """Return a chart for each metric, with a line for each run. A metric's parts are among the other metrics."""
    lines = defaultdict[str, dict[str, Line]](dict)
    for run_name, run in runs.items():
        for name, parts in metric_lines(run).items():
            for part, line in parts.items():
                lines[name if part == ALL else f"{name}: {part}"][run_name] = line
    leads_to_rollouts = any(run.trains for run in runs.values())
    return [
        metric_chart(name, lines[name], leads_to_rollouts)
        for name in in_order(lines)
        if everything or name in HEADLINES
    ]


def _differing_settings(runs: Mapping[str, ViewedRun]) -> dict[str, list[str | None]]:
    configs = [run.config() for run in runs.values()]
    keys = dict.fromkeys(key for config in configs for key in config if key not in _ALWAYS_DIFFERENT)
    values = {key: [config.get(key) for config in configs] for key in keys}
    return {key: each for key, each in values.items() if len(set(each)) > 1}
