"""What a run reports: metrics.jsonl, curves, warnings and summary.json."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from clawtree.actors.buffer.buffer import Status
from clawtree.actors.buffer.task_draws import DRAWS_FILE
from clawtree.core.storage.run_folder import RunFolder
from clawtree.jobs.reporting.health import Health
from clawtree.jobs.reporting.wandb_logger import WandbLogger

log = logging.getLogger(__name__)


class MetricsLogger:
    def __init__(self, folder: RunFolder, no_reset: Sequence[str] = ()) -> None:
        self._flags = {"no_reset": list(no_reset)} if no_reset else {}
        self._folder = folder
        self._earlier = folder.read_summary()
        self._started = time.monotonic()
        self.summary: dict[str, Any] = {}

    def write_summary(self, status: Status, **fields: Any) -> dict[str, Any]:
        self.summary |= {
            "scored": status.scored,
            "faulted": status.faults.total(),
            "faults": dict(status.faults),
            "crashes": dict(status.crashes),
            "mean_score": status.score_sum / status.scored if status.scored else None,
            "wall_s": round(self._earlier.get("wall_s", 0) + time.monotonic() - self._started, 1),
            **self._flags,
            **fields,
        }
        self._folder.write_summary(self.summary)
        return self.summary


class Curves:
    """For TensorBoard, which hides what earlier starts drew past `step`."""

    def __init__(self, folder: RunFolder, step: int) -> None:
        self._writer = EventFileWriter(str(folder.path / "tensorboard"))
        self._writer.add_event(
            Event(wall_time=time.time(), step=step + 1, session_log=SessionLog(status=SessionLog.START))
        )

    def draw(self, step: int, values: Mapping[str, float]) -> None:
        points = [Summary.Value(tag=name, simple_value=value) for name, value in values.items()]
        self._writer.add_event(Event(wall_time=time.time(), step=step, summary=Summary(value=points)))
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


class TrainingLogger(MetricsLogger):
    """Opening them at `step` discards all that they hold of later steps, which are about to be trained again."""

    def __init__(
        self, folder: RunFolder, step: int, no_reset: Sequence[str] = (), wandb: WandbLogger | None = None
    ) -> None:
        super().__init__(folder, no_reset)
        self._health = Health()
        self.summary = {
            "steps": step,
            "heldout_before": self._earlier.get("heldout_before"),
            "heldout_after": None,
            "logprob_gap": 0.0,
            "tokens": dict.fromkeys(("calls", "chains", "forest"), 0),
            "warnings": [],
            "set_aside": self._earlier.get("set_aside", {}),
        }
        self._list_heldout([entry for entry in self._earlier.get("heldout", []) if entry["step"] <= step])
        for line in folder.rewind_metrics(step):
            self._add_up(line)
        self._curves: list[Curves | WandbLogger] = [Curves(folder, step), *filter(None, [wandb])]

    def record_step(self, metrics: dict[str, Any], status: Status) -> None:
        line = metrics | {
            "faulted": status.faults.total(),
            "crashed": status.crashes.total(),
            "dropped_groups": status.dropped_groups,
            "flat_groups": status.flat_groups,
            "set_aside": status.set_aside.total(),
            "left_out": status.left_out,
            "reused": status.reused,
        }
        self._folder.append_metrics(line)
        known = len(self.summary["warnings"])
        self._add_up(line)
        for warning in self.summary["warnings"][known:]:
            log.warning("Warning at step %d: %s", warning["step"], warning["text"])
        self._draw(line["step"], {name: value for name, value in line.items() if name != "step"})
        self._record_set_aside(status.set_aside)
        self.write_summary(status, steps=line["step"])

    def record_heldout(self, step: int, results: dict[str, Any], status: Status) -> None:
        """`results` replace any that this step had."""
        entry, values = {"step": step, **results}, _heldout_values(results)
        self._folder.amend_metrics(step, values)
        if entry not in self.summary["heldout"]:
            self._draw(step, values)
        self._list_heldout([*(other for other in self.summary["heldout"] if other["step"] != step), entry])
        self.write_summary(status, **({} if step else {"heldout_before": values["heldout"]}))

    def ranking(self) -> list[int]:
        """The trained steps that have a held-out score, best first. Of two equal ones, the later comes first."""
        scores = [(entry["overall"]["mean_score"]["value"], entry["step"]) for entry in self.summary["heldout"]]
        return [step for _, step in sorted(scores, reverse=True) if step]

    def record_gap(self, gap: float) -> None:
        self.summary["logprob_gap"] = max(self.summary["logprob_gap"], gap)

    def close(self) -> None:
        for curves in self._curves:
            curves.close()

    def _record_set_aside(self, reasons: Counter[str]) -> None:
        if reasons != Counter(self.summary["set_aside"]):
            self.summary["set_aside"] = dict(reasons)
            counts = ", ".join(f"{count} for {reason}" for reason, count in reasons.most_common())
            log.warning("Tasks set aside so far: %s; %s says why", counts or "none", self._folder.path / DRAWS_FILE)

    def _draw(self, step: int, values: Mapping[str, float]) -> None:
        for curves in self._curves:
            curves.draw(step, values)

    def _list_heldout(self, entries: list[dict[str, Any]]) -> None:
        self.summary["heldout"] = entries
        self.summary["best_step"] = next(iter(self.ranking()), None)

    def _add_up(self, line: Mapping[str, Any]) -> None:
        self.record_gap(line["logprob_gap"])
        self.summary["warnings"] += self._health.examine(line)
        for layout in self.summary["tokens"]:
            self.summary["tokens"][layout] += line[f"tokens/{layout}"]


def _heldout_values(results: Mapping[str, Any]) -> dict[str, float]:
    overall = results["overall"]
    values = {
        "heldout": overall["mean_score"]["value"],
        "heldout/low": overall["mean_score"]["low"],
        "heldout/high": overall["mean_score"]["high"],
        "heldout/pass_rate": overall["pass_rate"]["value"],
        "heldout/lost_attempts": overall["lost_attempts"],
    }
    for kind in ("harness", "category"):
        for name, own in results[f"by_{kind}"].items():
            if name and own["mean_score"]:
                values[f"{kind}/{name}/heldout"] = own["mean_score"]["value"]
    return values
