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
    """Return the task as it stands after the events with these ids, in this order.

    The result has their files and criteria, and no events to come.
    """
    if not task.events:
        return task
    by_id = {event.id: event for event in task.events}
    events = [by_id[name] for name in fired]
    files = task.files
    rubric = task.rubric
    for event in events:
        files = files_after(files, event)
        rubric = _rubric_after(rubric, event)
    return replace(task, files=files, rubric=rubric, events=(), fired=events)


def could_end_with(task: Task, fired: Collection[str]) -> bool:
    """Return whether all of these are the task's events, and none is left that would have had to fire."""
    done = set(fired)
    if not done <= {event.id for event in task.events}:
        return False
    left = [event for event in task.events if event.id not in done and not event.optional]
    return not any(done.issuperset(event.after) for event in left)


def in_order(events: Sequence[Event]) -> list[str]:
    """Return the events' ids in an order in which they can fire. Raises `CycleError` if there is none."""
    return list(TopologicalSorter({event.id: event.after for event in events}).static_order())


def files_after(files: Files, event: Event) -> Files:
    """Return the files that are left once an event has removed and written its own."""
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
    """Return the prompt, followed by the messages of the events that fired."""
    additions = [f"Later, the user added: {event.message}" for event in task.fired if event.message]
    return "\n\n".join([task.prompt, *additions])


def amends_checks(event: Event) -> bool:
    """Return whether an event adds, replaces or drops a check. Criteria of the rubric do not count."""
    return bool(event.checker) or any(not name.lower().startswith("rubric/") for name in event.drops)


def amended(own: Verdict, amendments: Sequence[tuple[Event, Verdict | None]]) -> Verdict:
    """Combine the verdict of the task's checker with that of each event's checker, if it has one.

    The score is the mean of the checks that remain:

        the task prints      {"total": 1, "first": 1}
        event `late` prints  {"total": 0}                replaces `total`
        event `more` prints  1                           adds a check named `more`
        the result           {"total": 0, "first": 1, "more": 1}, which scores 2/3

    If the task's checker states a `reward`, that one check stands for its others, until an event drops it.
    """
    checks = own.checks or {"reward": own.score}
    by_event: dict[str, frozenset[str]] = {}
    for event, verdict in amendments:
        dropped = {name.lower() for name in event.drops}
        checks = {name: value for name, value in checks.items() if name.lower() not in dropped}
        if verdict:
            names_its_checks = verdict.checks and "reward" not in verdict.checks
            added = verdict.checks if names_its_checks else {event.id: verdict.score}
            checks |= added
            by_event[event.id] = frozenset(added)
    counted = list(checks.values())
    if "reward" in checks:
        names = {"reward"}.union(*by_event.values())
        counted = [value for name, value in checks.items() if name in names]
    return Verdict(fmean(counted or [0]), checks=checks, by_event=by_event)


def _rubric_after(rubric: Sequence[Criterion], event: Event) -> list[Criterion]:
    gone = {name.lower() for name in [*event.drops, *(f"rubric/{each.name}" for each in event.rubric)]}
    return [*(each for each in rubric if f"rubric/{each.name}".lower() not in gone), *event.rubric]
