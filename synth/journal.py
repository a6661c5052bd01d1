"""The journal of a synthesis. Each paid step reaches the disk before it is used, so a resumed run only replays it.

The first line holds the format's version. Each other is one step of a draft, or its outcome:

    {"version": 1}
    {"draft": "persona-00000", "step": "scene-1", "value": {"text": "...", "cut": false, ...}}
    {"draft": "persona-00000", "outcome": {"rejected": null, "detail": "", "repairs": 0}}
"""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import exclusive
from clawtree.core.storage.journal import Journal

VERSION = 1
JOURNAL_FILE = ".synthesis/ledger.jsonl"
"""The journal's place in the output folder. Task loaders skip names that start with a dot."""
MAX_DETAIL_CHARS = 1000
Stage = Literal["format", "duplicates", "overlap", "audit", "leaks", "review"]
STAGES: tuple[Stage, ...] = get_args(Stage)
Value = dict[str, Any]


@dataclass(frozen=True)
class DraftOutcome:
    """The end of a draft: kept, or `rejected` at a stage."""

    rejected: Stage | None = None
    detail: str = ""
    repairs: int = 0


class SynthesisJournal:
    """The steps, outcomes and token usage of every draft in one folder."""

    def __init__(self, path: Path) -> None:
        self.outcomes: dict[str, DraftOutcome] = {}
        self.usage: Counter[str] = Counter(requests=0, prompt_tokens=0, reply_tokens=0)
        self._steps: dict[str, dict[str, Value]] = defaultdict(dict)
        """The value of each step, for the drafts that have no outcome yet."""
        self._file = Journal(path)
        self._replay()

    @property
    def tokens(self) -> int:
        return self.usage["prompt_tokens"] + self.usage["reply_tokens"]

    async def once(self, draft: str, step: str, work: Callable[[], Awaitable[Value]]) -> Value:
        """Run `work` and record its value, unless the draft has taken this step before. Return the recorded value."""
        if step not in self._steps[draft]:
            self._append({"draft": draft, "step": step, "value": await work()})
        return self._steps[draft][step]

    def steps(self, draft: str) -> list[str]:
        return list(self._steps.get(draft, ()))

    def finish(self, draft: str, outcome: DraftOutcome) -> None:
        self._append({"draft": draft, "outcome": asdict(outcome)})

    def _append(self, line: Value) -> None:
        self._file.append(line)
        self._apply(line)

    def _apply(self, line: Value) -> None:
        if "outcome" in line:
            outcome = DraftOutcome(**line["outcome"])
            self.outcomes[line["draft"]] = outcome
            self._steps.pop(line["draft"], None)
            if outcome.rejected not in (None, *STAGES):
                raise ValueError(outcome.rejected)
            return
        value = line["value"]
        self._steps[line["draft"]][line["step"]] = value
        if "reply_tokens" in value:
            self.usage.update(requests=1, prompt_tokens=value["prompt_tokens"], reply_tokens=value["reply_tokens"])

    def _replay(self) -> None:
        """Read the file, and make it ready for appending. One that cannot be read is left as it is."""
        path = self._file.path
        version = None
        for number, line in self._file.read(strict=True):
            try:
                if version is None:
                    version = line["version"]
                    require(version <= VERSION, f"{path} has format version {version}; upgrade Clawtree")
                else:
                    self._apply(line)
            except (ValueError, KeyError, TypeError):
                raise InputError(f"{path}, line {number} is damaged; restore the file") from None
        self._file.drop_torn_line()
        if version is None:
            self._file.append({"version": VERSION})


@contextmanager
def open_journal(folder: Path) -> Iterator[SynthesisJournal]:
    """Open the folder's journal, which one process at a time may hold."""
    path = folder / JOURNAL_FILE
    with ExitStack() as stack:
        try:
            if not path.exists():
                others = folder.is_dir() and any(not entry.name.startswith(".") for entry in folder.iterdir())
                require(not others, f"{folder} holds other files; name a new or empty folder")
                path.parent.mkdir(parents=True, exist_ok=True)
            busy = f"another synthesis is running in {folder}; stop it, or name another folder"
            stack.enter_context(exclusive(path.with_name("lock"), busy))
            journal = SynthesisJournal(path)
        except OSError as error:
            raise InputError(f"{folder} cannot be written: {error.strerror}; name another folder") from None
        yield journal
