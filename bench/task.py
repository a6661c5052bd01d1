"""A task, whatever format it came from. It carries its files, so it runs on any node."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from clawtree.core.sandboxing import Files


@dataclass(frozen=True)
class Checker:
    """A command that prints the score on its last line. `files` appear at `folder` only once the agent is gone."""

    argv: Sequence[str]
    folder: str
    files: Files


@dataclass(frozen=True)
class Task:
    id: str
    prompt: str
    workdir: str
    files: Files
    checker: Checker
    metadata: dict[str, Any] = field(default_factory=dict)
    solution: Sequence[str] = ()
    """Shell commands, one per turn, that earn the full score."""


class TaskSet(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Task: ...
