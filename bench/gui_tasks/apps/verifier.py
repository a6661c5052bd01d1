"""The score of an app's state: progress from the start, and nothing for an attempt that does harm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from clawtree.bench.gui_tasks.apps.app import Criterion
from clawtree.bench.gui_tasks.apps.changes import side_effects
from clawtree.bench.gui_tasks.apps.criteria import holds
from clawtree.core.devices import Outcome
from clawtree.core.errors import Fault

MET_AT_START = "the task's goal is met at the start"


@dataclass(frozen=True)
class Snapshot:
    """An app's state at one moment, with the actions that it has received and those that its engine accepted."""

    state: dict[str, Any]
    actions: Sequence[Any] = ()
    accepted: Sequence[Any] = ()

    @property
    def meta(self) -> dict[str, Any]:
        return self.state["meta"] if isinstance(self.state.get("meta"), dict) else {}

    @property
    def finished(self) -> bool:
        return self.meta.get("finished") is True

    def lasting_state(self) -> dict[str, Any]:
        """Return the state without its count of steps, which would make each screen differ from every other."""
        return self.state | {"meta": self.meta | {"steps": 0}}

    def sources(self, answer: str | None) -> dict[str, Any]:
        """Return what a criterion's `source` can name, in MAI-Gym's form, as if the app had been given the answer."""
        state = self.state
        if answer is not None:
            ended = {"answer": answer, "finished": True}
            state = state | {"meta": self.meta | ended}
            derived = state.get("derived")
            if isinstance(derived, dict):
                state["derived"] = derived | {key: ended[key] for key in ended if key in derived}
        accepted = [event["action"] for event in self.accepted]
        trajectory = {
            "steps": self.meta.get("steps", len(self.actions)),
            "n_actions": len(self.actions),
            "actions": list(self.actions),
            "ids": [action.get("id") for action in self.actions],
            "accepted_events": list(self.accepted),
            "accepted_actions": accepted,
            "accepted_ids": [action["id"] for action in accepted if action.get("id")],
            "errors": [],
            "truncated": False,
        }
        return {"state": state, "trajectory": trajectory, "answer": answer or self.meta.get("answer")}


class Verifier:
    """The scorer of one episode, which compares the end state with the start.

    A criterion that holds at the start earns nothing. It guards what must stay, and breaking it scores 0. For example,
    with three criteria of which A holds at the start:

    A and B and C hold    1
    A and B hold          0.5
    B and C hold          0, since A was broken

    A change of state that the task does not allow scores 0 too.
    """

    def __init__(self, goal: Sequence[Criterion], changes: Sequence[str] | None, start: Snapshot) -> None:
        self._goal = goal
        self._changes = changes
        self._start = start
        self._met_at_start = self._results(start, None)
        if self._succeeds(self._met_at_start):
            raise Fault("device", MET_AT_START)

    def score(self, end: Snapshot, answer: str | None) -> Outcome:
        results = self._results(end, answer)
        names = [str(criterion.get("name", number)) for number, criterion in enumerate(self._goal, 1)]
        checks = {name: float(met) for name, met in zip(names, results, strict=True)}
        harm = []
        earned = 0.0
        total = 0.0
        for name, criterion, guard, met in zip(names, self._goal, self._met_at_start, results, strict=True):
            if not guard:
                weight = float(criterion.get("weight", 1))
                total += weight
                if met:
                    earned += weight
            elif not met and criterion.get("critical", True):
                harm.append(f"broke `{name}`")
        if self._changes is not None:
            unwanted = side_effects(self._start.state, end.state, self._changes)
            checks["no side effects"] = float(not unwanted)
            harm += [f"changed {path}" for path in unwanted[:10]]
        if harm:
            return Outcome(0.0, checks, "; ".join(harm))
        if self._succeeds(results):
            return Outcome(1.0, checks)
        unmet = ", ".join(f"`{name}`" for name, met in zip(names, results, strict=True) if not met)
        return Outcome(earned / total, checks, f"not met: {unmet}")

    def _succeeds(self, results: Sequence[bool]) -> bool:
        return all(met for criterion, met in zip(self._goal, results, strict=True) if criterion.get("critical", True))

    def _results(self, snapshot: Snapshot, answer: str | None) -> list[bool]:
        try:
            sources = snapshot.sources(answer)
            return [holds(criterion, sources) for criterion in self._goal]
        except Exception as error:
            raise Fault("device", f"the task's verifier failed: {type(error).__name__}: {error}") from None
