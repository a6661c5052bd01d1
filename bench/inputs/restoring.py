"""Finding what an agent changed without being asked to, and putting that back as the task gave it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from cachetools import FIFOCache

from clawtree.bench.inputs.protection import Protection, protection_of
from clawtree.bench.scoring.changes import MAX_READ_BYTES, apply_changes, collect_changes
from clawtree.bench.scoring.workspace import ROOT_USER, workspace_of
from clawtree.bench.tasks.solving import solve
from clawtree.bench.tasks.task import Task
from clawtree.core.records.rollout import Changes
from clawtree.core.sandboxing import Command, File, Files, Restore, Sandboxes

LOWERED = "Input protection lowered this attempt's score."
"""The start of the notes of a rollout whose score input protection lowered."""
_REMEMBERED_SOLUTIONS = 16
_RESTORE_TIMEOUT_S = 120
_GIVEN = "/opt/given"
_RESTORE = f"xargs -0 rm -rf -- && cp -RP {_GIVEN}/. ."
"""The command for a live container, whose workspace cannot be edited from outside. It reads the paths to remove."""


class InputGuard:
    """Finds an attempt's changes to protected inputs, and undoes them in its sandbox."""

    def __init__(self, sandboxes: Sandboxes) -> None:
        self._sandboxes = sandboxes
        self._solved: FIFOCache[tuple[str, tuple[str, ...]], tuple[Task, Protection]] = FIFOCache(_REMEMBERED_SOLUTIONS)
        """The protection of tasks whose solution has run, by the task's id and the events that fired."""

    async def protection(self, task: Task) -> Protection:
        """Return a task's protection. It allows all that the solution changes, unless the task lists what may."""
        if task.editable is not None or task.solution is None:
            return protection_of(task)
        key = (task.id, tuple(event.id for event in task.fired))
        if key in self._solved:
            known, protection = self._solved[key]
            if known == task:  # Two sets may share an id.
                return protection
        protection = protection_of(task).allowing(await self._solve(task))
        self._solved[key] = (task, protection)
        return protection

    async def violations(self, task: Task, changes: Changes) -> list[str]:
        """Return the changes that are not allowed. The solution runs only if the request alone forbids some."""
        if not _touches_inputs(task, changes) or not protection_of(task).violations(changes):
            return []
        protection = await self.protection(task)
        return protection.violations(changes)

    async def restore(self, sandbox_id: str, task: Task, left: Changes, violations: Sequence[str]) -> list[str]:
        """Undo the violations, and whatever a checker has written since the agent `left` the workspace.

        Return the paths that could not be put back.
        """
        wanted = apply_changes(task, without(left, violations))
        now = await collect_changes(self._sandboxes, sandbox_id, task, MAX_READ_BYTES)
        present = apply_changes(task, now)
        unread = set(left.left_out) - set(violations)
        stale = {*violations, *(path for path in present if path not in wanted or wanted[path] != present[path])}
        removed = sorted(path for path in stale if not _lies_in(path, unread) or path in violations)
        written = {path: file for path, file in wanted.items() if path not in present or _lies_in(path, stale)}
        await self._edit(sandbox_id, task, removed, written)
        # Only an agent that owns its root can get in the way.
        if not task.environment.whole_root:
            return []
        after = await collect_changes(self._sandboxes, sandbox_id, task, MAX_READ_BYTES)
        return sorted({*after.written, *after.removed}.intersection(violations))

    async def _edit(self, sandbox_id: str, task: Task, removed: Sequence[str], written: Files) -> None:
        if task.environment.whole_root:
            paths = "\0".join(removed).encode(errors="surrogateescape")
            tools = Restore(frozenset(["sh", "xargs", "rm", "cp"]))
            command = Command(
                ["sh", "-c", _RESTORE],
                stdin=paths,
                folders={_GIVEN: written},
                timeout_s=_RESTORE_TIMEOUT_S,
                restore=tools,
                user=ROOT_USER,
            )
            await self._sandboxes.run(sandbox_id, command)
        else:
            await self._sandboxes.edit(sandbox_id, removed, written)

    async def _solve(self, task: Task) -> Changes:
        steps = filter(None, [task.solution, *(event.solution for event in task.fired)])
        async with workspace_of(self._sandboxes, task) as sandbox_id:
            for step in steps:
                await solve(self._sandboxes, sandbox_id, task, step, timeout_s=None)
            return await collect_changes(self._sandboxes, sandbox_id, task, MAX_READ_BYTES)


def without(changes: Changes, paths: Collection[str]) -> Changes:
    """Return the changes that remain once these paths, and the folders above them, are as the task gave them."""
    undone = set(paths)
    above = {str(parent) for path in paths for parent in PurePosixPath(path).parents}

    def stays(path: str, file: File | None = None) -> bool:
        return not _lies_in(path, undone) and not (path in above and file)

    return replace(
        changes,
        written={path: file for path, file in changes.written.items() if stays(path, file)},
        removed=[path for path in changes.removed if stays(path) and path not in above],
        left_out=[path for path in changes.left_out if stays(path)],
    )


def _touches_inputs(task: Task, changes: Changes) -> bool:
    """Return whether a change may concern an input. Most attempts write only to new folders."""
    tops = {PurePosixPath(name).parts[:1] for name in task.files}
    return any(
        PurePosixPath(path).parts[:1] in tops for path in (*changes.written, *changes.removed, *changes.left_out)
    )


def _lies_in(path: str, folders: Collection[str]) -> bool:
    return path in folders or any(str(parent) in folders for parent in PurePosixPath(path).parents)
