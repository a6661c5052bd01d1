"""What a run reports: metrics.jsonl, TensorBoard curves and summary.json."""

import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from clawtree.actors.buffer import Scores, Status
from clawtree.core.errors import ClawtreeError
from clawtree.core.run_folder import RunFolder

log = logging.getLogger(__name__)


class Books:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._earlier = folder.read_summary()
        self._started = time.monotonic()
        self.summary: dict[str, Any] = {}

    def write_summary(self, status: Status, **fields: Any) -> dict[str, Any]:
        self.summary |= {
            "scored": status.scored,
            "faulted": status.faults.total(),
            "faults": dict(status.faults),
            "mean_score": status.score_sum / status.scored if status.scored else None,
            "wall_s": round(self._earlier.get("wall_s", 0) + time.monotonic() - self._started, 1),
            **fields,
        }
        self._folder.write_summary(self.summary)
        return self.summary


class TrainingBooks(Books):
    """Opening them at `step` discards the metrics and curves of later steps, which are about to be trained again."""

    def __init__(self, folder: RunFolder, step: int) -> None:
        super().__init__(folder)
        self.summary = {
            "steps": step,
            "heldout_before": self._earlier.get("heldout_before"),
            "heldout_after": None,
            "logprob_gap": 0.0,
            "tokens": dict.fromkeys(("calls", "chains", "forest"), 0),
        }
        for line in folder.rewind_metrics(step):
            self._add_up(line)
        self._curves = EventFileWriter(str(folder.path / "tensorboard"))
        self._curves.add_event(
            Event(wall_time=time.time(), step=step + 1, session_log=SessionLog(status=SessionLog.START))
        )

    def record_step(self, metrics: dict[str, Any], status: Status) -> None:
        line = metrics | {
            "faulted": status.faults.total(),
            "dropped_groups": status.dropped_groups,
            "flat_groups": status.flat_groups,
            "left_out": status.left_out,
        }
        self._folder.append_metrics(line)
        self._add_up(line)
        self.draw(line["step"], {name: value for name, value in line.items() if name != "step"})
        self.write_summary(status, steps=line["step"])

    def record_gap(self, gap: float) -> None:
        self.summary["logprob_gap"] = max(self.summary["logprob_gap"], gap)

    def draw(self, step: int, values: Mapping[str, float]) -> None:
        points = [Summary.Value(tag=name, simple_value=value) for name, value in values.items()]
        self._curves.add_event(Event(wall_time=time.time(), step=step, summary=Summary(value=points)))
        self._curves.flush()

    def close(self) -> None:
        self._curves.close()

    def _add_up(self, line: Mapping[str, Any]) -> None:
        self.record_gap(line["logprob_gap"])
        for layout in self.summary["tokens"]:
            self.summary["tokens"][layout] += line[f"tokens/{layout}"]


@dataclass(frozen=True)
class Means:
    """Each (task, harness) pair weighs the same, however many of its attempts faulted."""

    overall: float
    by_harness: dict[str, float | None]
    by_task: dict[str, float | None]


def mean_scores(scores: Scores, status: Status) -> Means:
    pairs = {(harness, task): _mean(attempts) for harness, own in scores.items() for task, attempts in own.items()}
    overall = _mean(pairs.values())
    if overall is None:
        raise ClawtreeError(f"every evaluation rollout faulted; {status.last_fault}")
    if lost := sum(mean is None for mean in pairs.values()):
        log.warning("%d of %d tasks faulted at every attempt, and are not in the mean", lost, len(pairs))
    tasks = next(iter(scores.values()))
    return Means(
        overall,
        {harness: _mean(pairs[harness, task] for task in tasks) for harness in scores},
        {task: _mean(pairs[harness, task] for harness in scores) for task in tasks},
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
