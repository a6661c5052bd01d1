"""What the pipeline needs of a way to come by tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from clawtree.core.reading.fields import Fields
from clawtree.core.sandboxing import Files
from clawtree.synth.author import Author, Question
from clawtree.synth.client import Model
from clawtree.synth.ledger import Ledger


@dataclass(frozen=True)
class Brief:
    """What one draft is to be about."""

    id: str
    text: str
    category: str
    origin: dict[str, Any]
    """For the task's metadata."""


class Draft(Protocol):
    @property
    def prompt(self) -> str:
        """The text by which it is compared with other tasks."""

    def shown(self) -> Fields:
        """As the reviewer sees it."""

    def folder(self, brief: Brief, origin: Fields) -> Files:
        """The task's folder, in the native format."""

    def repair(self, findings: str) -> "Question[Draft]": ...


class Gates(Protocol):
    """Each raises `Rejected`, so that a route can give a draft up before it pays for more."""

    async def require_new(self, prompt: str) -> object: ...

    async def require_sound(self, draft: Draft, brief: Brief) -> None: ...


class Briefs(Protocol):
    name: str

    async def briefs(self, count: int, ledger: Ledger, model: Model, lanes: int) -> Sequence[Brief]: ...


class Route(Briefs, Protocol):
    async def write(self, brief: Brief, author: Author, gates: Gates) -> Draft: ...

    def summary(self) -> dict[str, int]:
        """What became of the route's own material."""
