"""Tasks for a desktop with a file manager and a terminal: `desktop:train`, `desktop:heldout`.

The state that their criteria read is `{"files": [{"id": PATH, "text": TEXT}]}`, with no text for a folder.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from clawtree.bench.gui_tasks.apps.app import Criterion, Step, answer_is, equals, reply, tap
from clawtree.bench.gui_tasks.apps.seeded import SeededTasks, parse_argument
from clawtree.bench.tasks.shell_families import WORDS, Split
from clawtree.bench.tasks.task import Task, TaskSet, device_task
from clawtree.core.devices import DeviceTask
from clawtree.core.sandboxing import File

FILE_MANAGER = Path(__file__).with_name("file_manager.py")
_GREETINGS = ("Hello", "Grüße", "¡Olé", "Привет")


@dataclass(frozen=True)
class _Draft:
    """A task as its family makes it. The fields are those of `AppTask`."""

    instruction: str
    goal: list[Criterion]
    solution: list[Step]
    changes: list[str] = field(default_factory=list)
    misses: list[list[Step]] = field(default_factory=list)


def _typed(text: str) -> list[Step]:
    return [{"action": "type", "text": text}, {"action": "enter"}]


def _has(path: str, text: str) -> Criterion:
    return equals(path, f"files[?id={path}][0].text", text)


def _lacks(path: str) -> Criterion:
    return {"name": f"no {path}", "path": f"files[?id={path}]", "op": "len_eq", "value": 0}


def _delete(draws: random.Random, files: dict[str, str], word: str) -> _Draft:
    name, other = draws.sample(list(files), 2)
    misses = [tap(other, "Delete", "Yes", name, "Delete", "Yes")]
    solution = tap(name, "Delete", "Yes")
    return _Draft(f"Delete the file {name}.", [_lacks(name)], solution, changes=[f"files.{name}"], misses=misses)


def _rename(draws: random.Random, files: dict[str, str], word: str) -> _Draft:
    name = draws.choice(list(files))
    new = f"{word}.txt"
    names = {"name": "renamed", "path": "files[*].id", "op": "set_eq", "value": sorted({*files, new} - {name})}
    kept = {"name": "text kept", "path": "files[*].text", "op": "contains", "value": files[name]}
    return _Draft(
        f"Rename the file {name} to {new}.",
        goal=[_has(new, files[name]), names, kept],
        solution=[*tap(name, "Rename"), *_typed(new)],
        changes=[f"files.{name}", "files.+"],
        misses=[[*tap("Terminal"), *_typed(f"cp {name} {new}")]],
    )


def _write(draws: random.Random, files: dict[str, str], word: str) -> _Draft:
    text = f"{draws.choice(_GREETINGS)} {word}"
    new = f"{word}.txt"
    solution = [*tap("Terminal"), *_typed(f"echo '{text}' > {new}")]
    miss = [*tap("Terminal"), *_typed(f"echo '{word}' > {new}")]
    instruction = f"Create the file {new} with the text: {text}"
    return _Draft(instruction, [_has(new, text)], solution, changes=["files.+"], misses=[miss])


def _read(draws: random.Random, files: dict[str, str], word: str) -> _Draft:
    name = draws.choice(list(files))
    code = int(files[name].split()[-1])
    question = f"Which code is in the file {name}? Answer with the number alone."
    return _Draft(question, [answer_is(code)], [*tap(name), *reply(code)])


_FAMILIES: dict[str, Callable[[random.Random, dict[str, str], str], _Draft]] = {
    "delete": _delete,
    "rename": _rename,
    "write": _write,
    "read": _read,
}


def load(name: str, argument: str, seed: int, limit: int | None) -> TaskSet:
    families, split = parse_argument(name, argument, _FAMILIES)
    families = families or list(_FAMILIES)
    source = f"{name}:{argument}".rstrip(":")
    return SeededTasks(source, families, _make, split, heldout_size=10 * len(families), seed=seed, limit=limit)


def _make(family: str, split: Split, number: int, draw: int) -> Task:
    draws = random.Random(draw)
    word, *names = draws.sample(WORDS[split], draws.randint(5, 10))
    files = {f"{name}.txt": f"The {name} code is {draws.randrange(100, 1000)}" for name in names}
    draft = _FAMILIES[family](draws, files, word)
    setup = {"goal": draft.goal, "changes": draft.changes, "solution": draft.solution, "misses": draft.misses}
    workspace = {name: File(f"{text}\n".encode()) for name, text in files.items()}
    device = DeviceTask("desktop", setup, workspace, max_steps=12)
    return device_task(f"desktop-{family}-{split}-{number}", draft.instruction, device, f"desktop-{family}")
