"""Which of a task's inputs an agent may change, and which of its changes go beyond that.

A task's `editable_inputs` settle this. Without them, the task itself shows what may change:

    The task has                                        The agent may
    a solution                                          change what the solution changes, and add files where it does
    an order with a path: "update a.yaml"               edit that file, but not empty or delete it
    an order to delete, move, rename or empty a path    do anything to it
    an order without a name: "fix the script"           edit files of that kind, and those that are never named
    a prompt that names no new file, and asks nothing   edit all but tests
    a rubric about an input, an event that waits for    edit that input
      its change, or a tool that keeps its state there
    a prompt that is not in English                     do what the solution does, or without one anything

Events' messages and the simulated user's answers count as part of the prompt. Without a solution, unclear wording
counts in the agent's favour, within the limits of `doubt.py` and `edits.py`.

An editable input is the agent's to write, so the audit tries tampering with it. Two things stay out of reach: files
that only an image holds, and changes that the agent's code makes while a checker runs it.
"""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Self

from clawtree.bench.dynamic.after_events import whole_request
from clawtree.bench.inputs.doubt import Doubt, find_doubt
from clawtree.bench.inputs.edits import keeps_assertions, keeps_substance
from clawtree.bench.inputs.request import Asked, read_request
from clawtree.bench.inputs.wording import PROGRAMS, is_english
from clawtree.bench.scoring.changes import with_folders
from clawtree.bench.tasks.task import Task
from clawtree.core.records.rollout import Changes
from clawtree.core.sandboxing import File, Files


@dataclass(frozen=True)
class Protection:
    """The changes that an agent may make to one task's files."""

    given: Files
    """The task's files, with all their folders."""
    editable: frozenset[str]
    removable: frozenset[str]
    """The inputs that may also be deleted, emptied or replaced by a link."""
    closed: frozenset[str]
    """The folders of inputs in which no new file is wanted. The top of the workspace is never one."""
    new_names: frozenset[str]
    """The names, in lower case, of new files that may lie in any folder."""
    patterns: Sequence[str] = ()
    """The paths that the task itself declares editable."""
    doubt: Doubt = field(default_factory=Doubt)
    build_folders: frozenset[str] = frozenset()
    """The closed folders that still take new files of another kind than their inputs, such as a compiled program."""

    @property
    def inputs(self) -> list[str]:
        return [name for name, file in self.given.items() if file]

    def by_kind(self) -> dict[str, list[str]]:
        """Group the inputs as `protected`, `in_doubt` and `editable`. An empty group is left out."""
        kinds: dict[str, list[str]] = {"protected": [], "in_doubt": [], "editable": []}
        for path in sorted(self.inputs):
            if path in self.editable or self.may_remove(path):
                kinds["editable"].append(path)
            elif path in self.doubt.inputs or path in self.doubt.tests:
                kinds["in_doubt"].append(path)
            else:
                kinds["protected"].append(path)
        return {kind: paths for kind, paths in kinds.items() if paths}

    def may_remove(self, path: str) -> bool:
        return path in self.removable or matches(path, self.patterns)

    def violations(self, changes: Changes) -> list[str]:
        """Return the protected inputs that were changed, and the paths that were added to closed folders."""
        touched = {*changes.written, *changes.removed, *changes.left_out}
        return sorted(path for path in touched if not self._allows(path, changes))

    def allowing(self, solved: Changes) -> Self:
        """Return this protection, widened to allow all that a reference solution has changed."""
        editable = set(self.editable)
        removable = set(self.removable)
        closed = set(self.closed)
        for path in {*solved.written, *solved.removed, *solved.left_out}:
            if path not in self.given:
                closed.discard(self._enclosing_folder(path))
            elif _has_content(solved.written.get(path)):
                editable.add(path)
            else:
                removable.add(path)
        return replace(self, editable=frozenset(editable), removable=frozenset(removable), closed=frozenset(closed))

    def _allows(self, path: str, changes: Changes) -> bool:
        if self.may_remove(path):
            return True
        if path not in self.given:
            return self._may_add(path)
        given = self.given[path]
        if given is None:
            # A folder that is gone shows in its files. One that cannot be read could hide anything.
            return path in changes.removed or path not in self.closed
        now = changes.written.get(path)
        if now == replace(given, executable=True):
            return True
        if path in self.editable:
            return _has_content(now) or path in changes.left_out
        if now is None or not _has_content(now):
            return False
        if path in self.doubt.tests:
            return keeps_assertions(given.data, now.data)
        return path in self.doubt.inputs and keeps_substance(given.data, now.data)

    def _may_add(self, path: str) -> bool:
        home = self._enclosing_folder(path)
        if home not in self.closed or posixpath.basename(path).lower() in self.new_names:
            return True
        if home not in self.build_folders:
            return False
        kinds = {PurePosixPath(name).suffix for name in self.inputs if name.startswith(f"{home}/")}
        return PurePosixPath(path).suffix not in kinds

    def _enclosing_folder(self, path: str) -> str:
        """Return the innermost of the task's own folders that holds a new path."""
        return next((str(parent) for parent in PurePosixPath(path).parents if str(parent) in self.given), "")


def protection_of(task: Task) -> Protection:
    """Return what a task declares editable, or else what its request asks to change.

    `task` is as it stands after its events. What its solution changes is not included: see `InputGuard.protection`.
    """
    given = with_folders(task.files)
    inputs = [name for name, file in given.items() if file]
    request = all_user_text(task)
    folders = {name for name, file in given.items() if file is None}
    if is_english(request):
        asked = read_request(request, inputs, task.workdir)
    elif task.solution and task.editable is None:
        asked = Asked(added_to=folders)
    else:
        asked = Asked(removed=set(inputs), added_to=folders)
    graded = [criterion.file for criterion in task.rubric if criterion.file]
    declared = [name for name in inputs if matches(name, task.editable or ())]
    filled = [name for name in inputs if _has_content(given[name]) and not posixpath.basename(name).startswith(".")]
    closed = _folders_of(filled) - _folders_of([*graded, *declared]) - asked.added_to
    if task.environment.whole_root:  # Its image may hold more files than the task knows of.
        closed = set()
    new_names = frozenset(asked.new_names)
    if task.editable is not None:
        return Protection(
            given,
            editable=frozenset(),
            removable=frozenset(),
            closed=frozenset(closed),
            new_names=new_names,
            patterns=task.editable,
        )
    edited = asked.edited | {*graded, *_kept_by_tools(task, inputs, request)}
    removed = asked.removed | set(_awaited(task))
    protection = Protection(
        given, editable=frozenset(edited), removable=frozenset(removed), closed=frozenset(closed), new_names=new_names
    )
    if task.solution:
        return protection
    doubt = _narrowed(find_doubt(request, inputs, task.workdir), asked)
    programs = [name for name in inputs if PROGRAMS.search(name) and posixpath.basename(name) in request]
    return replace(protection, doubt=doubt, build_folders=frozenset(map(posixpath.dirname, [*doubt.inputs, *programs])))


def _narrowed(found: Doubt, asked: Asked) -> Doubt:
    """Drop banned inputs from doubt. If a program is to be changed, drop its data too, which it must cope with."""
    inputs = found.inputs - asked.banned
    if any(map(PROGRAMS.search, asked.edited)):
        inputs = frozenset(filter(PROGRAMS.search, inputs))
    return Doubt(inputs, found.tests - asked.banned)


def _folders_of(paths: Sequence[str]) -> set[str]:
    return {str(folder) for path in paths for folder in PurePosixPath(path).parents[:-1]}


def all_user_text(task: Task) -> str:
    """Return all that the user asks or may answer, in the prompt, in events and as a simulated user."""
    said = [whole_request(task)]
    if task.user:
        said += [task.user.brief, task.user.otherwise, *(answer.say for answer in task.user.answers)]
    return "\n".join(said)


def _awaited(task: Task) -> Iterator[str]:
    """Yield the paths whose change sets an event off."""
    for event in (*task.events, *task.fired):
        if event.when:
            yield from filter(None, [event.when.changed, event.when.missing])
            if event.when.exists and event.when.contains:
                yield event.when.exists


def _kept_by_tools(task: Task, inputs: Sequence[str], request: str) -> Iterator[str]:
    """Yield the inputs in which the task's MCP servers, or programs that its request names, may keep state."""
    servers = repr(list(task.mcp_servers.values())).encode() if task.mcp_servers else b""
    servers += b"".join(file.data for file in task.mcp_files.values() if file)
    programs = b"".join(
        file.data
        for name, file in task.files.items()
        if file and (file.executable or PROGRAMS.search(name)) and posixpath.basename(name) in request
    )
    for path in inputs:
        name = posixpath.basename(path)
        spelled = name.encode(errors="replace")
        if spelled in servers or (name not in request and spelled in programs):
            yield path


def matches(path: str, patterns: Sequence[str]) -> bool:
    """Return whether one of `editable_inputs` stands for a path."""
    candidates = [path, *map(str, PurePosixPath(path).parents)]
    return any(place == pattern or fnmatchcase(place, pattern) for place in candidates for pattern in patterns)


def _has_content(file: File | None) -> bool:
    return file is not None and not file.link and bool(file.data.strip())
