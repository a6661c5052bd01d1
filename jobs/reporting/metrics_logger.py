"""What a run reports: metrics.jsonl, curves, warnings and summary.json."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from clawtree.actors.buffer.buffer import BufferStatus
from clawtree.actors.buffer.task_draws import DRAWS_FILE
from clawtree.bench.hacking.inspections import hacking_warning, read_findings
from clawtree.bench.tasks.task import Unreadable
from clawtree.core.storage.run_folder import RunFolder
from clawtree.jobs.reporting.health import Health
from clawtree.jobs.reporting.wandb_logger import WandbLogger

log = logging.getLogger(__name__)


class MetricsLogger:
    """The writer of a run's summary.json. Its `wall_s` adds up all launches."""

    def __init__(self, folder: RunFolder, no_reset: Sequence[str] = (), skipped: Sequence[Unreadable] = ()) -> None:
        self._flags: dict[str, Any] = {"no_reset": list(no_reset)} if no_reset else {}
        if skipped:
            self._flags["skipped"] = {task.id: task.detail for task in skipped}
        self._folder = folder
        self._earlier = folder.read_summary()
        self._started = time.monotonic()
        self.summary: dict[str, Any] = {}

    def write_summary(self, status: BufferStatus, **fields: Any) -> dict[str, Any]:
        """Add the buffer's counts and `fields` to the summary, write it, and return it."""
        self.summary |= {
            "scored": status.scored,
            "faulted": status.faults.total(),
            "faults": dict(status.faults),
            "crashes": dict(status.crashes),
            "mean_score": status.mean_score,
            "wall_s": round(self._earlier.get("wall_s", 0) + time.monotonic() - self._started, 1),
            **self._flags,
            **fields,
        }
        self._folder.write_summary(self.summary)
        return self.summary


class TensorBoardLogger:
    """The writer of TensorBoard's event files. It has TensorBoard hide what earlier launches logged past `step`."""

    def __init__(self, folder: RunFolder, step: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self._writer = EventFileWriter(str(folder.path / "tensorboard"))
        self._writer.add_event(
            Event(wall_time=time.time(), step=step + 1, session_log=SessionLog(status=SessionLog.START))
        )

    def log_scalars(self, step: int, values: Mapping[str, float]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.proto.summary_pb2 import Summary

        points = [Summary.Value(tag=name, simple_value=value) for name, value in values.items()]
        self._writer.add_event(Event(wall_time=time.time(), step=step, summary=Summary(value=points)))
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


class TrainingLogger(MetricsLogger):
    """The writer of a training run's metrics.jsonl, curves and summary.

    Opening it at `step` discards what those hold of later steps, which are about to be trained again.
    """

    def __init__(
        self,
        folder: RunFolder,
        step: int,
        no_reset: Sequence[str] = (),
        wandb: WandbLogger | None = None,
        skipped: Sequence[Unreadable] = (),
    ) -> None:
        super().__init__(folder, no_reset, skipped)
        self._health = Health()
        self._findings = 0
        """How many of the monitor's findings have had their warning."""
        self.summary = {
            "steps": step,
            "heldout_before": self._earlier.get("heldout_before"),
            "heldout_after": None,
            "logprob_gap": 0.0,
            "tokens": dict.fromkeys(("calls", "chains", "forest"), 0),
            "warnings": [],
            "set_aside": self._earlier.get("set_aside", {}),
        }
        self._set_heldout([entry for entry in self._earlier.get("heldout", []) if entry["step"] <= step])
        for line in folder.rewind_metrics(step):
            self._add_to_summary(line)
        self._sinks: list[TensorBoardLogger | WandbLogger] = [TensorBoardLogger(folder, step)]
        if wandb:
            self._sinks.append(wandb)

    def record_step(self, metrics: dict[str, Any], status: BufferStatus) -> None:
        """Record one step's metrics with the buffer's counts, and show any new warnings."""
        line = metrics | {
            "faulted": status.faults.total(),
            "crashed": status.crashes.total(),
            "dropped_groups": status.dropped_groups,
            "flat_groups": status.flat_groups,
            "set_aside": status.set_aside.total(),
            "left_out": status.left_out,
            "reused": status.reused,
            "resumed": status.resumed,
            "mismatches": status.mismatches,
        }
        self._folder.append_metrics(line)
        known = len(self.summary["warnings"])
        self._add_to_summary(line)
        for warning in self.summary["warnings"][known:]:
            log.warning("Warning at step %d: %s", warning["step"], warning["text"])
        self._log_scalars(line["step"], {name: value for name, value in line.items() if name != "step"})
        self._record_set_aside(status.set_aside)
        self.write_summary(status, steps=line["step"])

    def record_heldout(self, step: int, results: dict[str, Any], status: BufferStatus) -> None:
        """Record a held-out evaluation, in place of any that this step had."""
        entry = {"step": step, **results}
        values = _heldout_values(results)
        self._folder.amend_metrics(step, values)
        if entry not in self.summary["heldout"]:
            self._log_scalars(step, values)
        others = [other for other in self.summary["heldout"] if other["step"] != step]
        self._set_heldout([*others, entry])
        if step == 0:
            self.summary["heldout_before"] = values["heldout"]
        self.write_summary(status)

    def ranking(self) -> list[int]:
        """Return the trained steps that have a held-out score, best first. Of two equal ones, the later comes first."""
        scores = [(entry["overall"]["mean_score"]["value"], entry["step"]) for entry in self.summary["heldout"]]
        return [step for _, step in sorted(scores, reverse=True) if step]

    def record_gap(self, gap: float) -> None:
        """Keep the largest log-probability gap between engine and learner."""
        self.summary["logprob_gap"] = max(self.summary["logprob_gap"], gap)

    def close(self) -> None:
        for sink in self._sinks:
            sink.close()

    def _record_set_aside(self, reasons: Counter[str]) -> None:
        if reasons != Counter(self.summary["set_aside"]):
            self.summary["set_aside"] = dict(reasons)
            counts = ", ".join(f"{count} for {reason}" for reason, count in reasons.most_common())
            log.warning("Tasks set aside so far: %s; %s says why", counts or "none", self._folder.path / DRAWS_FILE)

    def _log_scalars(self, step: int, values: Mapping[str, float]) -> None:
        for sink in self._sinks:
            sink.log_scalars(step, values)

    def _set_heldout(self, entries: list[dict[str, Any]]) -> None:
        self.summary["heldout"] = entries
        self.summary["best_step"] = next(iter(self.ranking()), None)

    def _add_to_summary(self, line: Mapping[str, Any]) -> None:
        self.record_gap(line["logprob_gap"])
        self.summary["warnings"] += self._health.examine(line)
        count = line.get("hacking/findings", 0)
        if count > self._findings:
            findings = read_findings(self._folder.path)[self._findings : count]
            self.summary["warnings"].append(hacking_warning(findings, line["step"]))
            self._findings = count
        for layout in self.summary["tokens"]:
            self.summary["tokens"][layout] += line[f"tokens/{layout}"]


def _heldout_values(results: Mapping[str, Any]) -> dict[str, float]:
    """Return the scalars of a held-out evaluation, by their names in metrics.jsonl."""
    overall = results["overall"]
    values = {
        "heldout": overall["mean_score"]["value"],
        "heldout/low": overall["mean_score"]["low"],
        "heldout/high": overall["mean_score"]["high"],
        "heldout/pass_rate": overall["pass_rate"]["value"],
        "heldout/lost_attempts": overall["lost_attempts"],
    }
    for kind in ("harness", "category", "source"):
        for name, report in results.get(f"by_{kind}", {}).items():
            if name and report["mean_score"]:
                values[f"{kind}/{name}/heldout"] = report["mean_score"]["value"]
    return values
