"""The training tasks that a run has drawn, and which of them it has set aside."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from clawtree.bench.audit.probes import Flaw
from clawtree.bench.hacking.inspections import Inspection
from clawtree.bench.tasks.mixture import Source, source_name
from clawtree.bench.tasks.task import Task
from clawtree.core.storage.journal import Journal

DRAWS_FILE = "rollouts/tasks.jsonl"
VERSION = 1
HELD_OUT = "held_out"
UNREADABLE = "unreadable"
HACKED = "unearned_reward"


@dataclass(frozen=True)
class Screening:
    """What a task must pass before it is trained on."""

    digest: Callable[[Task], str]
    probes: bool = False
    verifier: str | None = None
    """The digest of the user's verifier, with which the probes are scored."""
    heldout_twin: Callable[[Task], str | None] | None = None
    """A function that finds the id of a held-out task that is the same."""
    unprobed_sources: Collection[str] = ()
    """The names of the sources whose tasks need no probes."""
    sets_aside_hacked: Callable[[str], bool] | None = None
    """A function that says whether unearned reward sets a task aside. Without it, the run has no monitor."""


@dataclass(frozen=True)
class Draw:
    """What is known of a task. In the file, its last line counts."""

    task: str
    digest: str
    verifier: str | None = None
    probed: bool = False
    set_aside: str | None = None
    """The kind of reason."""
    detail: str = ""
    outdated: Sequence[str] = ()
    """The ids of finished rollouts of the task as it was before an edit."""

    @property
    def is_examined(self) -> bool:
        """Whether the probes or the monitor have come to a finding."""
        return self.probed or self.set_aside == HACKED


def read_draws(run_dir: Path) -> list[Draw]:
    return Journal(run_dir / DRAWS_FILE).read_records(VERSION, Draw)


class TaskDraws:
    """What a run has found out about its training tasks. It is stored, so that a resume probes no task again."""

    def __init__(self, run_dir: Path, screening: Screening) -> None:
        self.path = run_dir / DRAWS_FILE
        self.last_reason = ""
        self._screening = screening
        self.known = {draw.task: draw for draw in read_draws(run_dir)}
        self._refused: set[str] = set()
        """The tasks that were drawn and set aside since this launch."""
        self._refused_by_source = Counter[str]()
        self._reasons = Counter(draw.set_aside for draw in self.known.values() if self._holds(draw))

    @property
    def reasons(self) -> Counter[str]:
        """How many tasks are set aside, by kind of reason."""
        return Counter({reason: count for reason, count in self._reasons.items() if reason and count})

    @property
    def refused(self) -> int:
        return len(self._refused)

    def has_refused_all(self, source: Source) -> bool:
        return (self._refused_by_source[source.name] if source.name else self.refused) >= len(source.tasks)

    def explain_all_refused(self, source: str, which: str) -> str:
        """Return the message with which a run stops when a source has no task left. `which` describes the tasks."""
        refused = [task for task in self._refused if not source or source_name(task) == source]
        reasons = Counter(self.known[task].set_aside for task in refused)
        counts = ", ".join(f"{count} for {reason}" for reason, count in reasons.most_common())
        fixes = []
        if HELD_OUT in reasons:
            fixes.append("give tasks.heldout other tasks, or set rollouts.train_on_heldout=true")
        if UNREADABLE in reasons:
            fixes.append("mend the rows")
        if HACKED in reasons:
            fixes.append(
                "mend the checkers, list honest tasks in rollouts.trusted_tasks, or set rollouts.on_hacking=warn"
            )
        if set(reasons) - {HELD_OUT, UNREADABLE, HACKED}:
            fixes.append("mend the rewards with `clawtree tasks check`, or set rollouts.probe_tasks=false")
        return (
            f"all {len(refused)} {which} are set aside ({counts}; the last was {self.last_reason}). "
            f"{self.path} has every reason. To train, {'; and '.join(fixes)}"
        )

    def is_refused(self, task: str) -> bool:
        return task in self._refused

    def needs_probes(self, task: str) -> bool:
        screening = self._screening
        return screening.probes and source_name(task) not in screening.unprobed_sources and not self.known[task].probed

    def admit(self, task: Task) -> bool:
        """Note that a task is drawn. Return whether it may go on, which may still be to its probes."""
        screening = self._screening
        draw = Draw(task.id, screening.digest(task), screening.verifier)
        earlier = self.known.get(task.id)
        if screening.heldout_twin and (twin := screening.heldout_twin(task)):
            draw = replace(draw, set_aside=HELD_OUT, detail=f"it has the prompt and inputs of the held-out task {twin}")
        elif earlier and earlier.digest == draw.digest and earlier.is_examined and self._holds(earlier):
            draw = earlier
        self.record(draw)
        return self._note(draw)

    def refuse_unreadable(self, task: str, detail: str) -> None:
        """Set aside a row that turned out to be no sound task."""
        draw = Draw(task, digest="", set_aside=UNREADABLE, detail=detail)
        self.record(draw)
        self._note(draw)

    def note_probes(self, task: str, flaw: Flaw | None) -> None:
        """Record that a task was probed for reward hacking. A flaw sets it aside."""
        if task in self._refused:  # Several workers probe a task once the first has faulted.
            return
        draw = replace(self.known[task], probed=True)
        if flaw:
            draw = replace(draw, set_aside=flaw.problem, detail=flaw.detail)
        self.record(draw)
        self._note(draw)

    def note_inspection(self, inspection: Inspection) -> None:
        """Set a task aside, if the monitor has found unearned reward in it. Its running groups go on."""
        draw = replace(self.known[inspection.task], set_aside=HACKED, detail=inspection.describe())
        if inspection.outcome == "unearned" and self._holds(draw):
            self.record(draw)
            self._note(draw)

    def record(self, draw: Draw) -> None:
        """Store a finding, unless it is known already."""
        earlier = self.known.get(draw.task)
        if earlier and replace(draw, outdated=()) == replace(earlier, outdated=()):
            return
        Journal(self.path).append_record(VERSION, asdict(draw))
        if earlier and self._holds(earlier):
            self._reasons[earlier.set_aside] -= 1
        if self._holds(draw):
            self._reasons[draw.set_aside] += 1
        self.known[draw.task] = draw

    def _note(self, draw: Draw) -> bool:
        if draw.set_aside:
            self._refused_by_source[source_name(draw.task)] += draw.task not in self._refused
            self._refused.add(draw.task)
            self.last_reason = f"{draw.set_aside}: task {draw.task}: {draw.detail}"
        return not draw.set_aside

    def _holds(self, draw: Draw) -> bool:
        """Return whether this launch would come to the same finding."""
        if draw.set_aside == UNREADABLE:
            return True
        if draw.set_aside == HELD_OUT:
            return self._screening.heldout_twin is not None
        if draw.set_aside == HACKED:
            sets_aside = self._screening.sets_aside_hacked
            return bool(sets_aside and sets_aside(draw.task)) and draw.verifier == self._screening.verifier
        return self._screening.probes and draw.verifier == self._screening.verifier
