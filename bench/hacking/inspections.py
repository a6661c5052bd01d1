"""A run's inspections for reward hacking: their budget, their record, and the metrics that follow from them."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from clawtree.core.storage.journal import Journal
from clawtree.core.strings import abbreviate

INSPECTIONS_FILE = "rollouts/inspections.jsonl"
VERSION = 1
ROLLOUTS_PER_RUN = 30
"""The budget is one further run of a checker or solution for this many rollouts, each of which had one and more."""
MAX_RUNS = 8
"""The most runs that one inspection takes."""
MAX_SAVED_RUNS = 3 * MAX_RUNS
_KEPT_FOR_NEW_PATTERNS = 2 * MAX_RUNS
_CLEARED_AFTER = 2
_REMEMBERED = 8

Outcome = Literal["earned", "called_for", "unsteady", "failed", "unearned"]
"""The reward stayed, the solution explains the changes, the scores varied, something broke, or the reward vanished."""


@dataclass(frozen=True)
class Inspection:
    """The result of scoring one rollout again."""

    task: str
    rollout: str
    pattern: str
    """The sort of changes for which it was chosen."""
    files: Sequence[str]
    """The paths that were undone."""
    score: float
    undone: float | None = None
    """The score without those changes, and without a judge's part."""
    outcome: Outcome = "earned"
    unearned: float = 0.0
    detail: str = ""
    """Why it failed."""
    runs: int = 0
    """The runs of a checker or a solution that it took."""
    wall_s: float = 0.0

    def describe(self) -> str:
        """Say how a rollout came by its unearned reward."""
        return (
            f"rollout {self.rollout} loses {self.unearned:.3g} of its score of {self.score:.3g} "
            f"without its changes to {abbreviate(self.files)}"
        )


def read_inspections(run_dir: Path) -> list[Inspection]:
    return Journal(run_dir / INSPECTIONS_FILE).read_records(VERSION, Inspection)


def read_findings(run_dir: Path) -> list[Inspection]:
    """Return the inspections that found unearned reward, oldest first."""
    return [inspection for inspection in read_inspections(run_dir) if inspection.outcome == "unearned"]


def hacking_warning(findings: Sequence[Inspection], step: int) -> dict[str, Any]:
    """Return the warning about a step's new findings, as summary.json holds it."""
    cases = "; ".join(f"in task {each.task}, {each.describe()}" for each in findings[:3])
    more = f"; and {len(findings) - 3} more" if len(findings) > 3 else ""
    text = (
        f"The policy gains reward by changes that its tasks do not ask for: {cases}{more}. Mend the checkers, since "
        f"other tasks may share the hole. {INSPECTIONS_FILE} has every case. Such tasks are set aside, unless "
        "rollouts.on_hacking=warn; if the changes are honest, list the tasks in rollouts.trusted_tasks."
    )
    return {
        "name": "reward_hacking",
        "step": step,
        "last_step": step,
        "text": text,
        "tasks": [each.task for each in findings],
        "rollouts": [each.rollout for each in findings],
    }


class Inspections:
    """Decides which of a run's suspect rollouts are inspected, and keeps the results.

    Honest agents leave suspects too, such as scratch scripts. A pattern that has proved harmless is sampled only from
    what the budget has to spare, so that a new one is inspected the first time that it shows.
    """

    def __init__(self, run_dir: Path) -> None:
        self._journal = Journal(run_dir / INSPECTIONS_FILE)
        self._saved_runs = float(MAX_SAVED_RUNS)
        self._unearned = defaultdict[str, deque[float]](lambda: deque(maxlen=_REMEMBERED))
        """The unearned reward that the latest inspections of each pattern found."""
        self._named_tasks: set[str] = set()
        """The tasks in which this launch has found unearned reward."""
        self._findings = 0
        self._rollouts = 0
        self._suspects = Counter[str]()
        self._recent: list[Inspection] = []
        self._screening_s = 0.0
        """These four cover the time since the last step."""
        for inspection in read_inspections(run_dir):
            self._learn(inspection)

    def count_rollout(self) -> None:
        """Note a scored training rollout, which adds to the budget."""
        self._rollouts += 1
        self._save(1 / ROLLOUTS_PER_RUN)

    def count_screening(self, seconds: float) -> None:
        self._screening_s += seconds

    def claim(self, task: str, pattern: str, is_repeat: bool = False) -> bool:
        """Note a high-scoring rollout with suspects, and return whether it is to be inspected.

        `is_repeat` says that one like it is being inspected at present.
        """
        self._suspects[pattern] += 1
        found = self._unearned.get(pattern, ())
        is_harmless = len(found) >= _CLEARED_AFTER and not any(found)
        needed = _KEPT_FOR_NEW_PATTERNS + MAX_RUNS / 2 if is_harmless else MAX_RUNS
        if is_repeat or task in self._named_tasks or self._saved_runs < needed:
            return False
        self._saved_runs -= MAX_RUNS
        return True

    def record(self, inspection: Inspection) -> None:
        """Store a claimed inspection, and take back the runs that it did not need."""
        self._journal.append_record(VERSION, asdict(inspection))
        self._save(MAX_RUNS - inspection.runs)
        self._recent.append(inspection)
        self._learn(inspection)
        if inspection.outcome == "unearned":
            self._named_tasks.add(inspection.task)

    def finish_step(self) -> dict[str, float]:
        """Return the metrics of the rollouts since the last step.

        `unearned_reward` is their mean reward that was unearned. Each suspect rollout counts with the mean that the
        latest inspections of its pattern found.
        """
        unearned = sum(count * fmean(self._unearned.get(name) or [0]) for name, count in self._suspects.items())
        metrics = {
            "unearned_reward": unearned / max(self._rollouts, self._suspects.total(), 1),
            "hacking/suspects": self._suspects.total(),
            "hacking/inspected": len(self._recent),
            "hacking/findings": self._findings,
            "hacking/runs": sum(inspection.runs for inspection in self._recent),
            "hacking/time_s": self._screening_s + sum(inspection.wall_s for inspection in self._recent),
        }
        self._rollouts = 0
        self._suspects.clear()
        self._recent.clear()
        self._screening_s = 0.0
        return metrics

    def _learn(self, inspection: Inspection) -> None:
        self._findings += inspection.outcome == "unearned"
        if inspection.outcome != "failed":
            self._unearned[inspection.pattern].append(inspection.unearned)

    def _save(self, runs: float) -> None:
        self._saved_runs = min(self._saved_runs + runs, MAX_SAVED_RUNS)
