"""One rollout to be made, as the buffer hands it to a worker."""

import secrets
from dataclasses import dataclass

from clawtree.bench.tasks.task import Task
from clawtree.core.records.rollout import Phase, Rollout


@dataclass(frozen=True)
class Assignment:
    task: Task
    harness: str
    phase: Phase
    group: int
    member: int
    version: int
    seed: int
    retry: int = 0
    ticket: str = ""
    """New for each time that it is handed out."""

    def new_rollout(self) -> Rollout:
        return Rollout(
            id=secrets.token_hex(8),
            task=self.task.id,
            harness=self.harness,
            phase=self.phase,
            group=self.group,
            member=self.member,
            version=self.version,
        )
