"""A file of predictions with its verdicts, under one set of rules."""

import json
import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from clawtree.core.errors import InputError, chosen, require
from clawtree.core.storage.disk import write_atomically
from clawtree.grounding.data.benchmarks import OSWORLD_G, Benchmark, benchmark_named
from clawtree.grounding.data.rows import note_repeats, read_rows
from clawtree.grounding.profile import GroundingProfile, load_grounding_profile
from clawtree.grounding.scoring.judge import POLYGONS, Verdict, judge
from clawtree.grounding.scoring.predictions import Prediction, read_predictions, recorded

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Judged:
    """Predictions, and the rules by which they are judged."""

    benchmark: Benchmark
    profile: GroundingProfile
    polygons: str
    predictions: list[Prediction]
    model: str = ""

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return [judge(each.item, each.answer, self.profile, self.polygons) for each in self.predictions]

    @property
    def correct(self) -> int:
        return sum(verdict.correct for verdict in self.verdicts)

    def summary(self) -> dict[str, Any]:
        """Return the counts. Every row is in `n`, so no unreadable reply or failed request raises the accuracy."""
        counts = {
            "n": len(self.verdicts),
            "correct": self.correct,
            "accuracy": self.correct / len(self.verdicts),
            "unreadable": sum(verdict.read == "unreadable" for verdict in self.verdicts),
            "errors": sum(bool(each.answer.error) for each in self.predictions),
        }
        rules = {"benchmark": self.benchmark.name, "profile": self.profile.name, "profile_hash": self.profile.hash}
        if self.benchmark.name == OSWORLD_G:
            rules["polygons"] = self.polygons
        return counts | rules

    def write(self, path: Path) -> None:
        """Write each prediction with its verdict, as JSON Lines."""
        rules = {"benchmark": self.benchmark.name, "judged_by": self.profile.name, "polygons": self.polygons}
        rows = (
            each.record() | rules | {"judged_by_hash": self.profile.hash} | vars(verdict)
            for each, verdict in zip(self.predictions, self.verdicts, strict=True)
        )
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
        except OSError as error:
            raise InputError(f"{path} cannot be written ({error.strerror}); give another --out") from None


def judge_file(
    path: Path, benchmark: str | None, profile: str | None, polygons: str | None, images: Path | None = None
) -> Judged:
    """Read a file of predictions. A benchmark, profile or polygon rule that is not given is taken from the file."""
    rows = read_rows(path)
    benchmark = benchmark or recorded(rows, "benchmark")
    require(benchmark, f"{path} does not say which benchmark it is from; add --benchmark NAME")
    named = benchmark_named(benchmark)
    made_for = recorded(rows, "benchmark")
    require(made_for in ("", named.name), f"{path} is from {made_for}, not {named.name}; leave --benchmark out")
    predictions = read_predictions(rows, named, images)
    note_repeats(path, len(rows), len(predictions))
    made_by = recorded(rows, "profile")
    made_with = recorded(rows, "profile_hash")
    profile = profile or recorded(rows, "judged_by") or made_by
    require(profile, f"{path} does not say how its replies are to be read; add --profile NAME")
    rules = load_grounding_profile(profile, named.name)
    zoom = recorded(rows, "zoom_fraction") if rules.name == made_by else ""
    if zoom:
        rules = replace(rules, zoom=replace(rules.zoom, fraction=_fraction(path, zoom)))
    if made_with not in ("", rules.hash):
        log.warning("%s was made with the profile %s (%s), and is judged by %s", path, made_by, made_with, rules.hash)
    polygons = chosen("--polygons", polygons or recorded(rows, "polygons") or "true", POLYGONS)
    return Judged(named, rules, polygons, predictions, recorded(rows, "model"))


def _fraction(path: Path, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{path} has the zoom_fraction {text[:20]}; give a number") from None
