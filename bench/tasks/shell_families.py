"""Seeded families of small shell tasks. The held-out split uses names that training never shows."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from clawtree.bench.tasks.task import About, Checker, Need, Solution, Task
from clawtree.core.sandboxing import File
from clawtree.core.seeds import derive_seed

Split = Literal["train", "heldout"]
WORKDIR = "/workspace"
SIZES = {"train": 20_000, "heldout": 100}

_NAMES = """
    acorn album anchor apple arrow atlas autumn badge bamboo banana basket beach berry bird blanket boat bottle bread
    brick bridge budget butter cabin camera candle canyon carpet castle cherry circle cliff clock cloud coffee comet
    copper coral cotton crystal desert diary dolphin dragon eagle engine falcon feather field flower forest garden
    ginger glass grape guitar hammer harbor honey horse island jacket journal jungle kitten ladder lake lemon letter
    lion maple marble meadow melon mirror monkey moon mountain music needle ocean olive orange orbit panda paper peach
    pearl pencil pepper piano picnic pillow planet pocket pond potato puzzle rabbit radio rain recipe river robot
    rocket saddle salad salmon season shadow silver snow spider spring stone storm sugar summer sunset ticket tiger
    timber tomato tower travel tulip tunnel turtle valley velvet village violin wagon walnut whale wheat winter wolf
"""
WORDS: dict[Split, list[str]] = {
    "train": [word for index, word in enumerate(_NAMES.split()) if index % 4],
    "heldout": _NAMES.split()[::4],
}


@dataclass(frozen=True)
class _Draft:
    """One task as a family writes it, from two names and the text of its files."""

    prompt: str
    files: dict[str, str]
    solution: Sequence[str]
    expected: dict[str, str | None]
    """The whole workspace afterwards: each file's text, or `None` for a folder."""


def _make_folder(a: str, b: str, text: str) -> _Draft:
    return _Draft(f"Create a folder named {a}.", {}, [f"mkdir {a}"], {a: None})


def _rename(a: str, b: str, text: str) -> _Draft:
    prompt = f"Rename the file {a}.txt to {b}.txt."
    return _Draft(prompt, {f"{a}.txt": text}, [f"mv {a}.txt {b}.txt"], {f"{b}.txt": text})


def _copy(a: str, b: str, text: str) -> _Draft:
    prompt = f"Copy the file {a}.txt to {b}.txt."
    return _Draft(prompt, {f"{a}.txt": text}, [f"cp {a}.txt {b}.txt"], {f"{a}.txt": text, f"{b}.txt": text})


def _delete(a: str, b: str, text: str) -> _Draft:
    files = {f"{a}.txt": text, f"{b}.txt": text}
    return _Draft(f"Delete the file {a}.txt.", files, [f"rm {a}.txt"], {f"{b}.txt": text})


def _follow_note(a: str, b: str, text: str) -> _Draft:
    """Write a task of two turns, in which only a note says what to do."""
    inner = _make_folder(b, a, text)
    note = {f"{a}.txt": inner.prompt}
    prompt = f"Print the file {a}.txt with cat. It says what to do next."
    return replace(
        inner, prompt=prompt, files=note, solution=[f"cat {a}.txt", *inner.solution], expected=inner.expected | note
    )


def _empty_file(a: str, b: str, text: str) -> _Draft:
    return _Draft(f"Create an empty file named {a}.txt.", {}, [f"touch {a}.txt"], {f"{a}.txt": ""})


def _write_word(a: str, b: str, text: str) -> _Draft:
    return _Draft(f"Write the word {b} into the file {a}.txt.", {}, [f"echo {b} > {a}.txt"], {f"{a}.txt": b})


def _delete_folder(a: str, b: str, text: str) -> _Draft:
    files = {f"{a}/{b}.txt": text, f"{b}.txt": text}
    return _Draft(f"Delete the folder {a} and everything in it.", files, [f"rm -r {a}"], {f"{b}.txt": text})


def _move(a: str, b: str, text: str) -> _Draft:
    prompt = f"Move the file {a}.txt into the folder {b}."
    files = {f"{a}.txt": text, f"{b}/readme.txt": text}
    return _Draft(prompt, files, [f"mv {a}.txt {b}/"], {b: None, f"{b}/readme.txt": text, f"{b}/{a}.txt": text})


def _two_folders(a: str, b: str, text: str) -> _Draft:
    return _Draft(f"Create two folders, {a} and {b}.", {}, [f"mkdir {a} {b}"], {a: None, b: None})


FAMILIES: dict[str, Callable[[str, str, str], _Draft]] = {
    "folder": _make_folder,
    "rename": _rename,
    "copy": _copy,
    "delete": _delete,
    "note": _follow_note,
}
CHORES = FAMILIES | {
    "empty": _empty_file,
    "write": _write_word,
    "remove": _delete_folder,
    "move": _move,
    "folders": _two_folders,
}
SETS = {"shell": FAMILIES, "chores": CHORES, "notes": {"note": FAMILIES["note"]}}


def _check_script(expected: dict[str, str | None]) -> str:
    """Return a checker that gives 1 only for exactly the expected workspace, so that side effects score 0."""
    listing = "globstar && entries=(**)" if any("/" in name for name in expected) else "&& entries=(*)"
    tests = [f"shopt -s dotglob nullglob {listing} && (( ${{#entries[@]}} == {len(expected)} ))"]
    for name, text in expected.items():
        holds = f"-d {name}" if text is None else f"-f {name} && $(< {name}) == '{text}'"
        tests.append(f"[[ ! -L {name} && {holds} ]]")
    return f"if {' && '.join(tests)}; then echo 1; else echo 0; fi\n"


@dataclass(frozen=True)
class ShellTasks:
    """A `TaskSet` of shell tasks, in which the families take turns. Held-out tasks do not vary with the seed."""

    split: Split
    seed: int = 0
    limit: int | None = None
    name: str = "shell"
    """One of `SETS`."""

    @property
    def needs(self) -> Mapping[Need, str]:
        return {}

    def about(self, index: int) -> About:
        task = self[index]
        return About(task.id, f"{self.name}:{self.split}", "shipped", task.metadata["category"], task.prompt)

    def __len__(self) -> int:
        return min(SIZES[self.split], self.limit or SIZES[self.split])

    def __getitem__(self, index: int) -> Task:
        if not 0 <= index < len(self):
            raise IndexError(index)
        families = SETS[self.name]
        family = list(families)[index % len(families)]
        seed = self.seed if self.split == "train" else 0
        draws = random.Random(derive_seed(self.split, seed, index))
        a, b, *words = draws.sample(WORDS[self.split], 5)
        draft = families[family](a, b, " ".join(words))
        return Task(
            id=f"{family}-{self.split}-{index}",
            prompt=draft.prompt,
            workdir=WORKDIR,
            files={name: File(f"{text}\n".encode()) for name, text in draft.files.items()},
            checker=Checker(
                ["bash", "/checker/check.sh"], "/checker", {"check.sh": File(_check_script(draft.expected).encode())}
            ),
            metadata={"category": family},
            solution=Solution(["bash", "-c", "\n".join(draft.solution)]),
            expected=draft.expected,
        )
