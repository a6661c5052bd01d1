"""What an agent got wrong in an evaluation on a device."""

from dataclasses import dataclass

from clawtree.bench.tasks.settings import TaskSettings
from clawtree.bench.tasks.sources import scan_source
from clawtree.core.devices import Action
from clawtree.core.errors import require
from clawtree.core.reading.fields import Fields
from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.run_folder import evaluation_rollouts
from clawtree.jobs.evaluate.results import read_results

_LAST_ACTIONS = 12


@dataclass(frozen=True)
class Evaluation:
    """The parts of an evaluation run that app synthesis uses."""

    failures: list[Fields]
    """The worst attempt at each task that was not always solved."""
    prompts: list[tuple[str, str]]
    """The name and the prompt of each of its tasks."""


def read_evaluation(run: str) -> Evaluation:
    results = read_results(run)
    settings = results.settings
    source = settings["tasks.source" if results.step is None else "tasks.heldout"] or settings["tasks.source"]
    require(source, f"{run} scored no tasks on a device; give --failures a run of the GUI agent")
    patterns = {name: settings.get(f"tasks.{name}", []) for name in ("include", "exclude")}
    tasks, _ = scan_source(TaskSettings(source, limit=settings["tasks.limit"], **patterns), settings["seed"])
    require("device" in tasks.needs, f"{run} scored no tasks on a device; give --failures a run of the GUI agent")
    goals = {about.id: about.prompt for about in map(tasks.about, range(len(tasks)))}
    worst: dict[str, Fields] = {}
    for rollout in evaluation_rollouts(results.folder.path):
        counts = rollout.version == (results.step or 0) and rollout.task in goals
        if counts and (rollout.score or 0) < worst.get(rollout.task, {"score": 1})["score"]:
            worst[rollout.task] = _described(rollout, goals[rollout.task])
    require(worst, f"{run} solved every task, so it has no failures to learn from; leave --failures out")
    return Evaluation([worst[name] for name in sorted(worst)], [(f"{name} of {run}", goals[name]) for name in goals])


def _described(rollout: Rollout, goal: str) -> Fields:
    actions = [_in_words(call.step.action) for call in rollout.calls if call.step]
    outcome = {"score": rollout.score, "end": rollout.end, "verifier": rollout.detail[:300]}
    return {"instruction": goal[:500], **outcome, "steps": len(actions), "last_actions": actions[-_LAST_ACTIONS:]}


def _in_words(action: Action | None) -> str:
    if not action:
        return "no valid action"
    parts = (action.kind, action.at, action.to, action.text[:100])
    return " ".join(str(part) for part in parts if part)
