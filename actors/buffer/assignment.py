"""One rollout to be made, as the buffer hands it to a worker."""

import secrets
from dataclasses import dataclass

import xxhash

from clawtree.bench.tasks.task import Task
from clawtree.core.records.hint import Hint
from clawtree.core.records.rollout import Phase, Rollout


@dataclass(frozen=True)
class Assignment:
    """One attempt at a task through a harness, as member `member` of group `group`."""

    task: Task
    harness: str
    phase: Phase
    group: int
    member: int
    version: int
    """The policy version when the group was admitted."""
    seed: int
    retry: int = 0
    ticket: str = ""
    """An id that is new each time the assignment is handed out."""
    temperature: float | None = None
    """The sampling temperature of a held-out attempt, in place of the run's."""
    hint: Hint | None = None
    resumes: tuple[str, ...] = ()
    """The tickets of earlier attempts that were cut off, latest first, from whose saved calls this one goes on."""

    @property
    def slot(self) -> str:
        """What makes two assignments the same, in any launch of a run."""
        place = self.group if self.phase == "train" else self.version
        hint = self.hint and (self.hint.share, self.hint.source)
        task = (self.task.id, _digest_of_given(self.task))
        return repr((self.phase, place, self.member, task, self.harness, self.temperature, hint))

    def new_rollout(self) -> Rollout:
        """Return the empty record that the worker fills in."""
        return Rollout(
            id=secrets.token_hex(8),
            task=self.task.id,
            harness=self.harness,
            phase=self.phase,
            group=self.group,
            member=self.member,
            version=self.version,
            hint=self.hint.share if self.hint else 0.0,
            hint_source=self.hint.source if self.hint else "",
        )


def _digest_of_given(task: Task) -> str:
    """Digest a task's texts and files. A replay alone would take an edited date or time in them for the clock's."""
    texts = [task.prompt, *(step.prompt for step in task.steps), *(event.message for event in task.events)]
    folders = [task.files, task.mcp_files, task.environment.build]
    folders += [step.files for step in task.steps]
    folders += [event.files for event in task.events]
    hasher = xxhash.xxh3_64(ascii(texts).encode())
    for files in folders:
        for name, file in sorted(files.items()):
            hasher.update(ascii(name).encode())
            hasher.update(file.data if file else b"")
    return hasher.hexdigest()
