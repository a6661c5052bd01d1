"""A benchmark's tasks, and their fixed split."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from clawtree.bench.tasks.task import About, Need, Task, device_task, needs_of
from clawtree.core.devices import DeviceTask
from clawtree.core.errors import InputError
from clawtree.core.reading.fields import Fields, parse_json, table
from clawtree.core.reading.json_records import records

SPLITS = ("train", "heldout")
ONE_HELD_OUT_IN = 5


@dataclass(frozen=True)
class Entry:
    """One task, as a benchmark's task list gives it."""

    id: str
    goal: str
    """The instruction, or an empty string if the device supplies it at the reset."""
    category: str
    device: DeviceTask
    where: str
    family: str = ""
    """A key that related tasks share, which keeps them in one split."""
    published_split: str = ""

    @property
    def split(self) -> str:
        """The published split, or else one drawn by a hash, so that neither a seed nor a new release moves a task."""
        if self.published_split:
            return self.published_split
        digest = hashlib.sha256((self.family or self.id).encode()).hexdigest()
        return "heldout" if int(digest, 16) % ONE_HELD_OUT_IN == 0 else "train"


@dataclass(frozen=True)
class OnlineTasks:
    """The `TaskSet` of an online benchmark."""

    name: str
    entries: Sequence[Entry]

    @property
    def needs(self) -> Mapping[Need, str]:
        without_reset = next((index for index, entry in enumerate(self.entries) if not entry.device.resets), 0)
        return needs_of(self[without_reset], self.entries[without_reset].where) | needs_of(
            self[0], self.entries[0].where
        )

    def about(self, index: int) -> About:
        entry = self.entries[index]
        return About(entry.id, entry.where, self.name, entry.category, entry.goal)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Task:
        entry = self.entries[index]
        return device_task(entry.id, entry.goal, entry.device, entry.category)


def objects_in(path: Path) -> Iterator[tuple[str, Fields]]:
    """Yield each object of a JSON or JSON Lines file, with its place for messages."""
    try:
        for record, _ in records(path):
            where = f"{path}:{record.line}"
            yield where, table(where, "a task", parse_json(path, record.text(), record.line))
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); restore it from the benchmark") from None


def object_in(path: Path) -> Fields:
    """Return the only object of a JSON file."""
    found = list(objects_in(path))
    if len(found) != 1:
        raise InputError(f"{path} holds {len(found)} objects in place of one; restore it from the benchmark")
    return found[0][1]
