"""The rollouts that the end of an earlier launch cut off, and which of their calls a new launch may use.

A call is usable if the weights that sampled it lead to the present ones, and are within the staleness bound. For
example, a run is killed at step 13, with its last checkpoint at step 10. A rollout with calls of versions 10, 10 and 11
then goes on after its second call. With max_staleness=1, one that began at version 8 starts afresh.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.resuming.call_files import CallFiles


def keep_versions(run_dir: Path, versions: range) -> None:
    """Cut each saved rollout before its first call of a later policy version, and drop any with an earlier one."""
    files = CallFiles(run_dir)
    for name in files.names():
        record = files.read([name])
        if record and versions and (record.oldest is None or record.oldest in versions):
            usable = list(takewhile(lambda call: call.newest is None or call.newest in versions, record.calls))
            if usable or record.header.fork_of:
                files.shorten(name, record, len(usable))
                continue
        files.remove([name])


class CutRollouts:
    """The saved rollouts that a buffer finds when it starts, until their assignments are handed out."""

    def __init__(self, files: CallFiles) -> None:
        self._files = files
        self._waiting: dict[str, tuple[str, int | None]] = {}
        """The file's name and its oldest policy version, by slot."""
        for name in files.names():
            if record := files.read([name]):
                if earlier := self._waiting.get(record.header.slot):
                    files.remove([earlier[0]])
                self._waiting[record.header.slot] = (name, record.oldest)

    def attach(self, assignment: Assignment, backdate: Callable[[int, int], bool]) -> Assignment:
        """Return an assignment with the saved calls that it may go on from, if there are any.

        `backdate` makes a training group due as if it had begun at a version, and returns whether it could.
        """
        found = self._waiting.pop(assignment.slot, None) if self._waiting else None
        if found is None:
            return assignment
        name, oldest = found
        if assignment.phase == "train" and oldest is not None and not backdate(assignment.group, oldest):
            self._files.remove([name])
            return assignment
        return replace(assignment, resumes=(name,))
