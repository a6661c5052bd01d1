"""Settings of the tasks."""

import math
import re
from dataclasses import dataclass, field, replace

from clawtree.core.errors import require, require_positive
from clawtree.core.settings import OnResume, setting

_INHERITED = ("limit", "include", "prompt", "answer")


@dataclass
class SourceSettings:
    """One of several sources of tasks. What it leaves out comes from the run's setting of the same name."""

    source: str | None = None
    """The training tasks. A source without any is only held out."""
    name: str | None = None
    """The name of its curves, which also begins its tasks' ids."""
    weight: float = 1.0
    harness: list[str] = field(default_factory=list)
    verifier: str | None = None
    heldout: str | None = None
    heldout_fraction: float | None = None
    limit: int | None = None
    include: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    prompt: str | None = None
    answer: str | None = None

    def __post_init__(self) -> None:
        require(self.source or self.heldout, "an entry of tasks.sources names no tasks; give it `source: PATH`")
        require_positive("tasks.sources", self, "limit")
        require(0 < self.weight < math.inf, f"a source's weight={self.weight} is out of range; give a number above 0")
        require(
            self.name is None or re.fullmatch(r"\w[\w.-]{0,99}", self.name),
            f"a source cannot be called `{self.name}`; use only letters, digits, dots, dashes and underscores",
        )
        _check_heldout(self.heldout, self.heldout_fraction)


@dataclass
class TaskSettings:
    source: str | None = None
    """A folder or file of [tasks](task-formats.md), a [table](tables.md), `clawtree-bench`, `clawtree-bench:train`, or
    `shell`, `chores` or `notes` with `:train` or `:heldout`; or [GUI tasks](gui-training.md#tasks) such as
    `apps:train` and `miniwob`. `[a,b]` sets `tasks.sources`."""
    sources: list[SourceSettings] = field(default_factory=list)
    """[Several sources](tables.md#several-sources), in place of `tasks.source`. In a recipe, each may have its own
    harness, verifier and limit."""
    weights: list[float] = field(default_factory=list)
    """Each source's share of the training groups, as `[3,1]`. The default is equal shares."""
    heldout: str | None = None
    """A second source, scored before and after training, or one for each source as `[a,b]`. `eval` with a recipe that
    has one scores it."""
    heldout_fraction: float | None = None
    """The share of each source's tasks to hold out, in place of `tasks.heldout`. `eval` scores that share."""
    heldout_temperature: float | None = None
    """The sampling temperature of held-out tasks. 0 is greedy. The default is `sampling.temperature`."""
    include: list[str] = field(default_factory=list)
    """Use only the tasks whose id or category [matches](tables.md#choosing-tasks) one of these patterns, or whose
    metadata matches a `COLUMN=PATTERN`."""
    exclude: list[str] = field(default_factory=list)
    """Leave out the tasks that match one of these patterns."""
    limit: int | None = None
    """Use only the first tasks of each source, after `tasks.include` and `tasks.exclude`."""
    skip_unreadable: bool = setting(False, OnResume.CHANGES)
    """Have `eval` and `collect` leave out the tasks that cannot be read, as training does."""
    prompt: str | None = None
    """The column of a table that holds the prompt. The default is the first that has a usual name."""
    answer: str | None = None
    """The column that `verifier=exact` and `verifier=math` read. The default is the first that has a usual name."""
    curriculum: bool = False
    """Draw the tasks that still give a gradient [more often](tables.md#the-curriculum)."""
    attempts: int = setting(1, OnResume.FREE)
    """Rollouts per task in an evaluation: the largest k of pass@k."""

    def __post_init__(self) -> None:
        require_positive("tasks", self, "limit", "attempts")
        _check_heldout(self.heldout, self.heldout_fraction)
        require(
            all(0 < weight < math.inf for weight in self.weights),
            f"tasks.weights={self.weights} is out of range; give one number above 0 for each source",
        )
        require(
            0 <= (self.heldout_temperature or 0) < 100,
            f"tasks.heldout_temperature={self.heldout_temperature} is out of range; give 0 or more",
        )

    @property
    def entries(self) -> list[SourceSettings]:
        """The several sources. `source` takes their place, where a program has set both."""
        return [] if self.source else self.sources

    @property
    def names(self) -> list[str]:
        """The names of a planned run's several sources."""
        return [entry.name for entry in self.entries if entry.name]

    @property
    def has_heldout(self) -> bool:
        return bool(self.heldout) or any(entry.heldout for entry in self.entries) or self.has_heldout_fraction

    @property
    def has_heldout_fraction(self) -> bool:
        return bool(self.heldout_fraction) or any(entry.heldout_fraction for entry in self.entries)

    def completed(self, entry: SourceSettings) -> SourceSettings:
        """Return a source with the run's values for all that it leaves out. What the run excludes stays excluded."""
        inherited = {name: getattr(entry, name) or getattr(self, name) for name in _INHERITED}
        fraction = None if entry.heldout else entry.heldout_fraction or self.heldout_fraction
        exclude = list(dict.fromkeys([*self.exclude, *entry.exclude]))
        return replace(entry, heldout_fraction=fraction, exclude=exclude, **inherited)


def _check_heldout(heldout: str | None, fraction: float | None) -> None:
    if fraction is None:
        return
    require(0 < fraction < 1, f"tasks.heldout_fraction={fraction} is out of range; give a share between 0 and 1")
    require(
        not heldout,
        f"tasks.heldout={heldout} and tasks.heldout_fraction both hold tasks out; empty one, as in `tasks.heldout=`",
    )
