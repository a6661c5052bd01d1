"""The record of a synthesis. Each paid step reaches the disk before it is used, so a resumed run only replays it."""

import fcntl
import json
import os
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal, get_args

from clawtree.core.errors import InputError, require

VERSION = 1
LEDGER = ".synthesis/ledger.jsonl"
"""Task loaders skip names that start with a dot."""
MAX_DETAIL_CHARS = 1000
Stage = Literal["format", "duplicates", "overlap", "audit", "leaks", "review"]
STAGES: tuple[Stage, ...] = get_args(Stage)
Value = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    rejected: Stage | None = None
    detail: str = ""
    repairs: int = 0


class Ledger:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self.usage: Counter[str] = Counter(requests=0, prompt_tokens=0, reply_tokens=0)
        self._steps: dict[str, dict[str, Value]] = defaultdict(dict)
        """Only of drafts that have no outcome yet."""
        self._file = file
        self._read(path)

    @property
    def tokens(self) -> int:
        return self.usage["prompt_tokens"] + self.usage["reply_tokens"]

    async def once(self, draft: str, step: str, work: Callable[[], Awaitable[Value]]) -> Value:
        """What `work` gave when the draft first took this step."""
        if step not in self._steps[draft]:
            self._append({"draft": draft, "step": step, "value": await work()})
        return self._steps[draft][step]

    def steps(self, draft: str) -> list[str]:
        return list(self._steps.get(draft, ()))

    def finish(self, draft: str, outcome: Outcome) -> None:
        self._append({"draft": draft, "outcome": asdict(outcome)})

    def _append(self, line: Value) -> None:
        self._write(line)
        self._take(line)

    def _write(self, line: Value) -> None:
        self._file.write(json.dumps(line).encode() + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())

    def _take(self, line: Value) -> None:
        if "outcome" in line:
            outcome = self.outcomes[line["draft"]] = Outcome(**line["outcome"])
            self._steps.pop(line["draft"], None)
            if outcome.rejected not in (None, *STAGES):
                raise ValueError(outcome.rejected)
            return
        self._steps[line["draft"]][line["step"]] = value = line["value"]
        if "reply_tokens" in value:
            self.usage.update(requests=1, prompt_tokens=value["prompt_tokens"], reply_tokens=value["reply_tokens"])

    def _read(self, path: Path) -> None:
        self._file.seek(0)
        whole, version = 0, None
        for number, text in enumerate(self._file, 1):
            try:
                if text.strip() and version is None:
                    version = json.loads(text)["version"]
                    require(version <= VERSION, f"{path} has format version {version}; upgrade Clawtree")
                elif text.strip():
                    self._take(json.loads(text))
            except (ValueError, KeyError, TypeError):
                require(not text.endswith(b"\n"), f"{path}, line {number} is damaged; restore the file")
                self._file.truncate(whole)  # Torn by a crash.
                break
            whole += len(text)
            if not text.endswith(b"\n"):
                self._file.write(b"\n")
                break
        if version is None:
            self._write({"version": VERSION})


@contextmanager
def open_ledger(folder: Path) -> Iterator[Ledger]:
    """One process at a time holds it."""
    path = folder / LEDGER
    with ExitStack() as stack:
        try:
            if not path.exists():
                others = folder.is_dir() and any(not entry.name.startswith(".") for entry in folder.iterdir())
                require(not others, f"{folder} holds other files; name a new or empty folder")
                path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("a+b"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another synthesis is running in {folder}; stop it, or name another folder") from None
        except OSError as error:
            raise InputError(f"{folder} cannot be written: {error.strerror}; name another folder") from None
        yield Ledger(path, file)
