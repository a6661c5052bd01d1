"""What a set of verdicts amounts to: intervals, breakdowns, published scores, and the effect of the rules."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from clawtree.bench.intervals import mean_interval
from clawtree.grounding.data.benchmarks import ANDROID_CONTROL, OSWORLD_G
from clawtree.grounding.scoring.judge import POLYGONS
from clawtree.grounding.scoring.judged import Judged
from clawtree.grounding.scoring.published import published_scores
from clawtree.grounding.scoring.steps import CLICKS
from clawtree.gui_agent.coordinates import ROUNDINGS

Figure = dict[str, Any]


def measure(judged: Judged, model: str | None) -> dict[str, Any]:
    """Return all that `clawtree grounding metric` reports.

    `model` picks the published scores. Without it, the file's model does, or else the profile's.
    """
    overall = _accuracy([verdict.correct for verdict in judged.verdicts])
    every_breakdown = {name: _breakdown(judged, name) for name in judged.benchmark.breakdowns}
    breakdowns = {name: parts for name, parts in every_breakdown.items() if parts}
    named = model or judged.model
    refined = any("refined" in each.item.labels.get("wording", ()) for each in judged.predictions)
    column = f"{judged.benchmark.name}-refined" if refined else judged.benchmark.name
    scores = published_scores(named or judged.profile.model, column)
    published = [
        {"source": source, "accuracy": score, "difference": overall["accuracy"] - score} for source, score in scores
    ]
    return (
        judged.summary()
        | overall
        | {
            "model": named or judged.profile.model,
            "also": _further_figures(judged, breakdowns),
            "breakdowns": breakdowns,
            "published": published,
            "caveats": list(_caveats(judged, assumed=bool(published and not named))),
            "sensitivity": list(_sensitivity(judged)),
        }
    )


def _accuracy(hits: Sequence[bool]) -> Figure:
    """Return the accuracy with Clopper and Pearson's interval.

    That takes items as independent, so it is too narrow where many share a screenshot or an episode.
    """
    low, high = mean_interval(list(map(float, hits)))
    return {"n": len(hits), "correct": sum(hits), "accuracy": sum(hits) / len(hits), "low": low, "high": high}


def _breakdown(judged: Judged, name: str) -> dict[str, Figure]:
    hits = defaultdict(list)
    for each, verdict in zip(judged.predictions, judged.verdicts, strict=True):
        for values in itertools.product(*(each.item.labels.get(key, ()) for key in name.split(" x "))):
            hits[" ".join(values)].append(verdict.correct)
    return {part: _accuracy(hits[part]) for part in sorted(hits)}


def _further_figures(judged: Judged, breakdowns: dict[str, dict[str, Figure]]) -> dict[str, Figure]:
    """Return the other headline figures in use. An unreadable reply stays in each denominator."""
    pairs = [
        (each.item.target.kind, verdict) for each, verdict in zip(judged.predictions, judged.verdicts, strict=True)
    ]
    hits: dict[str, list[bool]] = {}
    if judged.benchmark.name == OSWORLD_G:
        hits["without refusals"] = [verdict.correct for kind, verdict in pairs if kind != "refusal"]
    if judged.benchmark.name == ANDROID_CONTROL:
        hits["action type"] = [verdict.read == kind for kind, verdict in pairs]
        hits["grounding"] = [verdict.correct for kind, verdict in pairs if kind in CLICKS]
    figures = {name: _accuracy(each) for name, each in hits.items() if each}
    levels = breakdowns.get("grounding_type", {})
    if len(levels) == 2:
        figures["mean of both levels"] = {"accuracy": fmean(level["accuracy"] for level in levels.values())}
    return figures


def _caveats(judged: Judged, assumed: bool) -> Iterator[str]:
    """Yield the reasons why the score may not compare with published ones."""
    summary = judged.summary()
    benchmark = judged.benchmark
    if summary["errors"]:
        yield f"{summary['errors']} requests failed, so the accuracy may be too low; `infer` tries them again."
    if summary["n"] != benchmark.size:
        yield f"These are {summary['n']} items, and published scores on {benchmark.name} are over {benchmark.size}."
    if any(each.origin.get("prompt") == "stand-in" for each in judged.predictions):
        yield "The prompt was Clawtree's, and published scores use the model's own."
    if assumed:
        yield f"The file names no model, so it is taken to be {judged.profile.model}; --model NAME says otherwise."


def _sensitivity(judged: Judged) -> Iterator[Figure]:
    """Yield the score of the same replies under each rounding, scale and polygon rule that some harness applies."""
    own = judged.profile.coordinates
    if own.space == "scaled":
        other_divisor = own.divisor + 1 if own.divisor % 10 == 9 else max(own.divisor - 1, 1)
        scales = [replace(own, divisor=divisor) for divisor in dict.fromkeys((own.divisor, other_divisor))]
    else:
        spaces = ("resized", "pixels") if own.resize and own.space != "grid" else ()
        scales = [replace(own, space=space) for space in dict.fromkeys((own.space, *spaces))]
    rules = [(replace(scale, rounding=rounding), judged.polygons) for scale in scales for rounding in ROUNDINGS]
    if any(each.item.target.kind == "polygon" for each in judged.predictions):
        rules += [(own, polygons) for polygons in POLYGONS if polygons != judged.polygons]
    for coordinates, polygons in rules:
        other = replace(judged, profile=replace(judged.profile, coordinates=coordinates), polygons=polygons)
        count = len(other.verdicts)
        yield {
            "space": coordinates.space,
            "divisor": coordinates.divisor if coordinates.space in ("scaled", "grid") else None,
            "rounding": coordinates.rounding,
            "polygons": polygons,
            "correct": other.correct,
            "accuracy": other.correct / count,
            "difference": (other.correct - judged.correct) / count,
        }
