"""A set of tasks on disk. All are checked at once; a task's files are read when it is used."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from clawtree.bench.formats.detection import IDS_FILE, find_places
from clawtree.bench.formats.task_ref import TaskRef, Unsupported
from clawtree.bench.tasks.task import About, Need, Task, Unreadable, needs_of
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import encodable, read_json


class StoredTasks:
    def __init__(self, path: Path, limit: int | None = None) -> None:
        self.root = path
        self.needs: dict[Need, str] = {}
        self.unreadable: list[Unreadable] = []
        self.places: list[TaskRef] = []
        self._abouts: list[About] = []
        places = list(islice(find_places(path), limit))
        require(
            places,
            f"{path} holds no task; each is a folder with a data_entry.json, task.toml or RUBRICS.json, "
            "or lies in a ClawGym .jsonl, PinchBench .md or OfficeQA .csv file",
        )
        found = list(map(self._examine, places))
        ids = self._distinct_ids(places, [item.id for item in found])
        for place, item, identity in zip(places, found, ids, strict=True):
            item = item if item.id == identity else replace(item, id=identity)
            if isinstance(item, About):
                self.places.append(place)
                self._abouts.append(item)
            else:
                self.unreadable.append(item)

    def about(self, index: int) -> About:
        return self._abouts[index]

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> Task:
        return replace(_read(self.places[index], contents=True), id=self._abouts[index].id)

    def key(self, place: TaskRef) -> str:
        """Its name in `IDS_FILE`."""
        return place.path.relative_to(self.root).as_posix() + (f"#{place.number + 1}" if place.line else "")

    def _examine(self, place: TaskRef) -> About | Unreadable:
        try:
            task = _read(place, contents=False)
        except Unsupported as error:
            return Unreadable(place.name, place.where, "unsupported", encodable(str(error)))
        except InputError as error:
            return Unreadable(place.name, place.where, "invalid", encodable(str(error)))
        self.needs = needs_of(task, place.where) | self.needs
        category = encodable(str(task.metadata.get("category") or ""))
        return About(task.id, place.where, place.format, category, task.prompt)

    def _distinct_ids(self, places: Sequence[TaskRef], ids: list[str]) -> list[str]:
        """Neighbours that share an id get their own names in front. If that is not enough, all get their folders'."""
        ids = list(map(encodable, ids))
        if len(set(ids)) < len(ids):
            homes = [place.path if place.line else place.path.parent for place in places]
            uses = Counter(zip(homes, ids, strict=True))
            for index, (place, home) in enumerate(zip(places, homes, strict=True)):
                if uses[home, ids[index]] > 1:
                    ids[index] = f"{place.number + 1 if place.line else place.path.name}/{ids[index]}"
            if len(set(ids)) < len(ids):
                prefixes = {home: home.relative_to(self.root).parts for home in set(homes)}
                ids = ["/".join([*prefixes[home], own]) for home, own in zip(homes, ids, strict=True)]
        if kept := self._kept_ids():
            ids = [kept.get(self.key(place), own) for place, own in zip(places, ids, strict=True)]
        seen: Counter[str] = Counter()
        for index, own in enumerate(ids):
            seen[own] += 1
            ids[index] = encodable(own if seen[own] == 1 else f"{own}#{seen[own]}")
        return ids

    def _kept_ids(self) -> dict[str, str]:
        path = self.root / IDS_FILE
        kept = read_json(path) if path.is_file() else {}
        valid = isinstance(kept, dict) and all(isinstance(value, str) for value in kept.values())
        require(valid, f"{path} must give an id for each path in it; correct it, or remove it")
        return kept


def _read(place: TaskRef, *, contents: bool) -> Task:
    try:
        task = place.read(contents)
    except OSError as error:
        raise InputError(f"{error.filename or place.where} cannot be read: {error.strerror}") from None
    except RecursionError:
        raise InputError(f"{place.where} is nested too deeply; flatten it") from None
    require(task.workdir.isprintable(), f"{place.where}: the workspace {task.workdir!r} cannot be a folder; correct it")
    return task
