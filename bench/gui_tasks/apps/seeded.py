"""A set of device tasks that are made from seeds. The held-out ones are the same for every seed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from clawtree.bench.tasks.shell_families import SIZES, Split
from clawtree.bench.tasks.task import About, Need, Task
from clawtree.core.errors import InputError
from clawtree.core.seeds import derive_seed
from clawtree.core.strings import closest_match


def parse_argument(name: str, argument: str, known: Collection[str]) -> tuple[list[str], Split]:
    """Return the parts and the split of `[PART,...][:SPLIT]`. The default split is the held-out one."""
    parts: list[str] = []
    split: Split = "heldout"
    for word in argument.lower().replace(",", ":").replace(":", " ").split():
        if word in ("train", "heldout"):
            split = "train" if word == "train" else "heldout"
        elif word in known:
            parts.append(word)
        else:
            guess = closest_match(word, [*known, *SIZES])
            raise InputError(f"{name}:{argument} names `{word}`, which is not known; did you mean `{guess}`?")
    return list(dict.fromkeys(parts)), split


@dataclass(frozen=True)
class SeededTasks:
    """A `TaskSet` whose tasks are generated on demand."""

    source: str
    families: Sequence[str]
    """The names of the task families, which take turns."""
    make: Callable[[str, Split, int, int], Task]
    """The generator. It takes the family, the split, the task's number within its family, and its seed."""
    split: Split
    heldout_size: int
    seed: int = 0
    limit: int | None = None

    @property
    def needs(self) -> Mapping[Need, str]:
        return {"device": self.source}

    def about(self, index: int) -> About:
        task = self[index]
        return About(task.id, self.source, "shipped", task.metadata["category"], task.prompt)

    def __len__(self) -> int:
        size = SIZES["train"] if self.split == "train" else self.heldout_size
        return min(size, self.limit or size)

    def __getitem__(self, index: int) -> Task:
        if not 0 <= index < len(self):
            raise IndexError(index)
        turn, place = divmod(index, len(self.families))
        family = self.families[place]
        seed = self.seed if self.split == "train" else 0
        draw = derive_seed(self.split, seed, family, turn)
        return self.make(family, self.split, turn, draw)
