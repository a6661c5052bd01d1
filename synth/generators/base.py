"""The interface between the pipeline and a task generator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from clawtree.core.reading.fields import Fields
from clawtree.core.sandboxing import Files
from clawtree.synth.author import Author, Question
from clawtree.synth.client import WriterModel
from clawtree.synth.journal import SynthesisJournal


@dataclass(frozen=True)
class TaskSpec:
    """The specification of one draft: its id, and the text that tells the model what it is to be about."""

    id: str
    text: str
    category: str
    origin: dict[str, Any]
    """The material that it was made from, for the task's metadata."""


class Draft(Protocol):
    """A task as the model has written it so far."""

    @property
    def prompt(self) -> str:
        """The text by which it is compared with other tasks."""

    def shown(self) -> Fields:
        """Return the draft as the reviewer sees it."""

    def folder(self, spec: TaskSpec, origin: Fields) -> Files:
        """Return the task's folder, in the native format."""

    def repair(self, findings: str) -> "Question[Draft]":
        """Return the question that asks the model to mend what was found."""


class EarlyChecks(Protocol):
    """Checks that raise `Rejected`, so that a generator can give a draft up before it pays for more."""

    async def require_new(self, prompt: str) -> object: ...

    async def require_sound(self, draft: Draft, spec: TaskSpec) -> None: ...


class SpecSource(Protocol):
    """A source of specs. The id of each starts with its `name`."""

    name: str

    async def specs(
        self, count: int, journal: SynthesisJournal, model: WriterModel, concurrency: int
    ) -> Sequence[TaskSpec]:
        """Return the first `count` specs. A source that asks the model makes up to `concurrency` requests at once."""


class TaskGenerator(SpecSource, Protocol):
    """A source of specs that also has the model draft a task from each."""

    async def write(self, spec: TaskSpec, author: Author, checks: EarlyChecks) -> Draft: ...

    def summary(self) -> dict[str, int]:
        """Return what became of the generator's own material."""
