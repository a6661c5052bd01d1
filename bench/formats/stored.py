"""A set of tasks on disk. All are checked at once; a task's files are read when it is used."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from clawtree.bench.formats.detection import IDS_FILE, find_tasks
from clawtree.bench.formats.task_ref import TaskRef, Unsupported
from clawtree.bench.tasks.task import About, Need, Task, Unreadable, needs_of
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import encodable, read_json

log = logging.getLogger(__name__)


class StoredTasks:
    """A `TaskSet` of the readable tasks under a path. The others are listed in `unreadable`."""

    def __init__(self, path: Path, limit: int | None = None) -> None:
        self.root = path
        self.needs: dict[Need, str] = {}
        self.unreadable: list[Unreadable] = []
        self.refs: list[TaskRef] = []
        self._abouts: list[About] = []
        refs = list(islice(find_tasks(path), limit))
        require(
            refs,
            f"{path} holds no task; each is a folder with a data_entry.json, task.toml or RUBRICS.json, "
            "or lies in a table (.jsonl, .csv, .parquet), or in a ClawGym .jsonl, PinchBench .md or OfficeQA .csv file",
        )
        found = list(map(self._examine, refs))
        ids = self._distinct_ids(refs, [item.id for item in found])
        for ref, item, task_id in zip(refs, found, ids, strict=True):
            if item.id != task_id:
                item = replace(item, id=task_id)
            if isinstance(item, About):
                self.refs.append(ref)
                self._abouts.append(item)
            else:
                self.unreadable.append(item)
        log.debug("%s holds %d readable and %d unreadable tasks", path, len(self.refs), len(self.unreadable))

    def about(self, index: int) -> About:
        return self._abouts[index]

    def __len__(self) -> int:
        return len(self.refs)

    def __getitem__(self, index: int) -> Task:
        return replace(_read(self.refs[index], contents=True), id=self._abouts[index].id)

    def key(self, ref: TaskRef) -> str:
        """Return a task's name in `IDS_FILE`."""
        return ref.path.relative_to(self.root).as_posix() + (f"#{ref.number + 1}" if ref.line else "")

    def _examine(self, ref: TaskRef) -> About | Unreadable:
        """Check one task without reading its files' contents, and add its needs to the set's."""
        try:
            task = _read(ref, contents=False)
        except Unsupported as error:
            return Unreadable(ref.name, ref.where, "unsupported", encodable(str(error)))
        except InputError as error:
            return Unreadable(ref.name, ref.where, "invalid", encodable(str(error)))
        self.needs = needs_of(task, ref.where) | self.needs
        category = encodable(str(task.metadata.get("category") or ""))
        return About(task.id, ref.where, ref.format, category, task.prompt)

    def _distinct_ids(self, refs: Sequence[TaskRef], ids: list[str]) -> list[str]:
        """Return the tasks' ids, made unique. A subset's kept ids come first, and `#2` is the last resort."""
        ids = list(map(encodable, ids))
        if len(set(ids)) < len(ids):
            ids = self._prefixed_ids(refs, ids)
        if kept := self._kept_ids():
            ids = [kept.get(self.key(ref), task_id) for ref, task_id in zip(refs, ids, strict=True)]
        seen: Counter[str] = Counter()
        distinct = []
        for task_id in ids:
            seen[task_id] += 1
            distinct.append(encodable(task_id if seen[task_id] == 1 else f"{task_id}#{seen[task_id]}"))
        return distinct

    def _prefixed_ids(self, refs: Sequence[TaskRef], ids: list[str]) -> list[str]:
        """Tell apart the tasks that share an id.

        Two in one folder or file get their own folder's name or their position in front, as in `a/x` or `2/x`. If ids
        are still shared, every id gets the path of its folder or file in front, as in `eval/x`.
        """
        parents = [ref.path if ref.line else ref.path.parent for ref in refs]
        uses = Counter(zip(parents, ids, strict=True))
        prefixed = []
        for ref, parent, task_id in zip(refs, parents, ids, strict=True):
            prefix = ref.number + 1 if ref.line else ref.path.name
            prefixed.append(f"{prefix}/{task_id}" if uses[parent, task_id] > 1 else task_id)
        if len(set(prefixed)) == len(prefixed):
            return prefixed
        paths = {parent: parent.relative_to(self.root).parts for parent in set(parents)}
        return ["/".join([*paths[parent], task_id]) for parent, task_id in zip(parents, prefixed, strict=True)]

    def _kept_ids(self) -> dict[str, str]:
        path = self.root / IDS_FILE
        kept = read_json(path) if path.is_file() else {}
        valid = isinstance(kept, dict) and all(isinstance(value, str) for value in kept.values())
        require(valid, f"{path} must give an id for each path in it; correct it, or remove it")
        return kept


def _read(ref: TaskRef, *, contents: bool) -> Task:
    try:
        task = ref.read(contents)
    except OSError as error:
        raise InputError(f"{error.filename or ref.where} cannot be read: {error.strerror}") from None
    except RecursionError:
        raise InputError(f"{ref.where} is nested too deeply; flatten it") from None
    require(task.workdir.isprintable(), f"{ref.where}: the workspace {task.workdir!r} cannot be a folder; correct it")
    return task
