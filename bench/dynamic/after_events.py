"""A task as it stands after some of its events, and the score that its checks then give."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter
from pathlib import PurePosixPath
from statistics import fmean

from clawtree.bench.scoring.changes import with_folders
from clawtree.bench.scoring.verdict import Verdict
from clawtree.bench.tasks.task import Criterion, Event, Task
from clawtree.core.sandboxing import Files


def task_after(task: Task, fired: Iterable[str]) -> Task:
    """`fired` are ids, in their order. The result has their files and criteria, and no events to come."""
    if not task.events:
        return task
    by_id = {event.id: event for event in task.events}
    events, files, rubric = [by_id[name] for name in fired], task.files, task.rubric
    for event in events:
        files, rubric = files_after(files, event), _rubric_after(rubric, event)
    return replace(task, files=files, rubric=rubric, events=(), fired=events)


def could_end_with(task: Task, fired: Collection[str]) -> bool:
    """Whether all of these are its events, and none is left that would have had to fire."""
    left = (event for event in task.events if event.id not in fired and not event.optional)
    return {event.id for event in task.events} >= set(fired) and not any(set(fired) >= set(each.after) for each in left)


def in_order(events: Sequence[Event]) -> list[str]:
    return list(TopologicalSorter({event.id: event.after for event in events}).static_order())


def files_after(files: Files, event: Event) -> Files:
    if not (event.files or event.remove):
        return files
    gone = {*event.remove, *(name for name, file in event.files.items() if file)}
    kept = {
        name: file
        for name, file in with_folders(files).items()
        if gone.isdisjoint([name, *map(str, PurePosixPath(name).parents)])
    }
    return kept | with_folders(event.files)


def whole_request(task: Task) -> str:
    """The prompt, and what the user has added to it."""
    return "\n\n".join(
        [task.prompt, *(f"Later, the user added: {each.message}" for each in task.fired if each.message)]
    )


def amends_checks(event: Event) -> bool:
    return bool(event.checker) or any(not name.lower().startswith("rubric/") for name in event.drops)


def amended(own: Verdict, amendments: Sequence[tuple[Event, Verdict | None]]) -> Verdict:
    """From the verdict of the task's checker, and that of each event's if it has one."""
    checks, by_event = own.checks or {"reward": own.score}, dict[str, frozenset[str]]()
    for event, verdict in amendments:
        dropped = {name.lower() for name in event.drops}
        checks = {name: value for name, value in checks.items() if name.lower() not in dropped}
        if verdict:
            named = verdict.checks if verdict.checks and "reward" not in verdict.checks else {event.id: verdict.score}
            checks, by_event[event.id] = checks | named, frozenset(named)
    from_events = {"reward"}.union(*by_event.values())
    counted = [value for name, value in checks.items() if "reward" not in checks or name in from_events]
    return Verdict(fmean(counted or [0]), checks=checks, by_event=by_event)


def _rubric_after(rubric: Sequence[Criterion], event: Event) -> list[Criterion]:
    gone = {name.lower() for name in [*event.drops, *(f"rubric/{each.name}" for each in event.rubric)]}
    return [*(each for each in rubric if f"rubric/{each.name}".lower() not in gone), *event.rubric]
