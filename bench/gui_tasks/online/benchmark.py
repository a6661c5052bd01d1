"""An online benchmark as an entry of the table of GUI task sets."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from clawtree.bench.gui_tasks.online.task_set import SPLITS, Entry, OnlineTasks
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.errors import require


@dataclass(frozen=True)
class OnlineBenchmark:
    """The loader of `tasks=NAME[:SOURCE][:train|:heldout]`. The source is the user's checkout, task file or server."""

    read: Callable[[str, int], Iterable[Entry]]
    """List all of the benchmark's tasks, given the source and the run's seed."""

    def __call__(self, name: str, argument: str, seed: int, limit: int | None) -> TaskSet:
        source, split = _source_and_split(argument)
        entries = list(self.read(source, seed))
        require(entries, f"{source} has no {name} tasks; restore them from the benchmark")
        id, count = Counter(entry.id for entry in entries).most_common(1)[0]
        require(count == 1, f"{source} has the task {id} {count} times; keep one")
        if split:
            entries = [entry for entry in entries if entry.split == split]
        elif any(entry.published_split for entry in entries):
            # Published scores of a benchmark with its own split are on the test part.
            entries = [entry for entry in entries if entry.split == "heldout"]
        require(entries, f"none of the tasks in {source} falls in the {split} split; leave out :{split}")
        return OnlineTasks(name, entries[:limit])


def _source_and_split(argument: str) -> tuple[str, str]:
    source, _, last = argument.rpartition(":")
    if last.lower() in SPLITS:
        return source, last.lower()
    return argument, ""
