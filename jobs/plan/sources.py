"""Resolving a run's sources in its settings: their names, weights, held-out tasks and harnesses."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from clawtree.actors.harness.catalogue import is_file
from clawtree.actors.harness.settings import AUTO, CHAT, DEFAULT_HARNESS, HarnessSettings
from clawtree.bench.tables.reader import split_selectors
from clawtree.bench.tasks.choosing import is_table
from clawtree.bench.tasks.settings import SourceSettings, TaskSettings
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import user_path
from clawtree.jobs.config.recipe import split_short_form
from clawtree.jobs.config.settings import Settings, show_setting


def list_sources(tasks: TaskSettings) -> list[SourceSettings]:
    """Return the run's sources. Several are named, and stored in `tasks` with their weights and held-out tasks."""
    if not (tasks.source or tasks.sources):
        raise InputError("no tasks are given; add tasks=DIR, or start from a recipe such as `demo`")
    if tasks.source and tasks.sources:  # A program has put one source in the place of a recipe's.
        tasks.sources = []
        tasks.weights = []
    heldout = _listed(tasks.heldout)
    entries = tasks.entries or [SourceSettings(tasks.source)]
    trained = [entry for entry in entries if entry.source]
    require(
        len(tasks.weights) in (0, len(trained)),
        f"tasks.weights={show_setting(tasks.weights)} does not fit; give one number for each of the sources "
        f"{show_setting([entry.source for entry in trained])}",
    )
    if not tasks.entries and len(heldout) <= 1:
        return [replace(entries[0], heldout=next(iter(heldout), None))]

    for entry, weight in zip(trained, tasks.weights, strict=False):
        entry.weight = weight
    if len(heldout) == len(trained):
        for entry, own in zip(trained, heldout, strict=True):
            entry.heldout = own
            entry.heldout_fraction = None
    else:
        entries += [SourceSettings(heldout=own) for own in heldout]
    _give_names(entries)
    tasks.sources = entries
    tasks.source = None
    tasks.heldout = None
    tasks.weights = []
    return entries


def score_heldout_tasks(settings: Settings) -> None:
    """Change a training run's settings into those of an evaluation of its held-out tasks, if it has any."""
    tasks = settings.tasks
    if not tasks.has_heldout:
        return
    if tasks.heldout_temperature is not None:
        settings.sampling.temperature = tasks.heldout_temperature
    if not tasks.entries and len(_listed(tasks.heldout)) <= 1:
        tasks.source = next(iter(_listed(tasks.heldout)), tasks.source)
        return
    kept = [entry for entry in list_sources(tasks) if entry.heldout or tasks.completed(entry).heldout_fraction]
    tasks.sources = [replace(entry, source=entry.heldout or entry.source) for entry in kept]


def default_harness(tasks: TaskSet) -> str:
    return CHAT if is_table(tasks) else DEFAULT_HARNESS


def choose_harnesses(harness: HarnessSettings, entry: SourceSettings, tasks: TaskSet) -> list[str]:
    """Return a source's harnesses: its own, or else the run's, or else the default for its tasks."""
    names = HarnessSettings(entry.harness).name if entry.harness else harness.name
    return [default_harness(tasks)] if names == [AUTO] else list(names)


def gather_harnesses(harness: HarnessSettings, entries: Sequence[SourceSettings]) -> None:
    """Make the run's harnesses those of all its sources. Each keeps the weight that it was given, or else has 1."""
    given = dict(zip(harness.name, harness.shares, strict=True))
    harness.name = list(dict.fromkeys(name for entry in entries for name in entry.harness))
    if harness.weights:
        harness.weights = [given.get(name, 1.0) for name in harness.name]


def harness_shares(harness: HarnessSettings, entry: SourceSettings) -> dict[str, float]:
    """Return the share of each of a source's harnesses, by the name under which its rollouts are recorded."""
    shares = dict(zip(harness.name, harness.shares, strict=True))
    return {user_path(name).stem if is_file(name) else name: shares[name] for name in entry.harness}


def _listed(value: str | None) -> list[str]:
    """Return the items of `[a,b]`. Anything else is one path, which may hold a comma."""
    if not value:
        return []
    return split_short_form(value) if value.startswith("[") and value.endswith("]") else [value]


def _give_names(entries: Sequence[SourceSettings]) -> None:
    """Name each source after its file or folder, and where two would be alike, after the folder above too."""
    unnamed = [entry for entry in entries if not entry.name]
    uses = Counter(entry.name or _path_name(entry, 1) for entry in entries)
    for entry in unnamed:
        short = _path_name(entry, 1)
        entry.name = short if uses[short] == 1 else _path_name(entry, 2)
    for name, count in Counter(entry.name for entry in entries).items():
        require(count == 1, f"{count} sources are called `{name}`; list them in a recipe, each with its own `name`")


def _path_name(entry: SourceSettings, depth: int) -> str:
    base, selectors = split_selectors(entry.source or entry.heldout or "")
    path = Path(base)
    words = [*path.parent.parts[-1:], path.stem] if not selectors or depth == 1 else [path.stem, *selectors]
    name = "-".join(words if depth > 1 else words[-1:])
    return re.sub(r"[^\w.-]+", "-", name).strip(".-")[:100] or "tasks"
